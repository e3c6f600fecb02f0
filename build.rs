//! Tells Cargo which files the binary embeds.

fn main() {
    println!("cargo::rerun-if-changed=workloads");
    println!("cargo::rerun-if-changed=nemesis");
}

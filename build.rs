//! Builds the replacement vDSO, and tells Cargo which files the binary embeds.

use std::env;
use std::path::Path;
use std::process::Command;

const VDSO: &str = "src/agent/clock/vdso";

fn main() {
    for embedded in ["workloads", "nemesis", "examples/locks", VDSO] {
        println!("cargo::rerun-if-changed={embedded}");
    }
    let architecture = variable("CARGO_CFG_TARGET_ARCH");
    if matches!(&*architecture, "x86_64" | "aarch64") {
        build_vdso(Path::new(&variable("OUT_DIR")));
    } else {
        println!(
            "cargo::error=dethrone runs only on x86-64 and AArch64, and this build is for {architecture}"
        );
    }
}

/// Linked by hand, since rustc would add a version script of its own and the symbols need the kernel's versions.
fn build_vdso(out: &Path) {
    let object = out.join("vdso.o");
    run(Command::new(variable("RUSTC"))
        .args(["--edition=2024", "--crate-type=lib", "--emit=obj", "--target", &variable("TARGET")])
        .args(["-Copt-level=2", "-Cpanic=abort", "-Crelocation-model=pic", "-Ccodegen-units=1"])
        .args([&format!("{VDSO}/lib.rs"), "-o"])
        .arg(&object));
    run(Command::new(env::var("RUSTC_LINKER").unwrap_or("cc".to_owned()))
        .args(["-shared", "-nostdlib", "-Wl,--no-undefined,--hash-style=both,--build-id=none,--strip-all"])
        .args(["-Wl,-soname,linux-vdso.so.1", &format!("-Wl,-T,{VDSO}/layout.lds")])
        .arg(&object)
        .arg("-o")
        .arg(out.join("vdso.so")));
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn run(command: &mut Command) {
    assert!(command.status().is_ok_and(|status| status.success()), "cannot build the vDSO: {command:?}");
}

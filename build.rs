//! Builds the replacement vDSO, where clocks are supported, and tells Cargo which files the binary embeds.

use std::env;
use std::path::Path;
use std::process::Command;

const VDSO: &str = "src/agent/clock/vdso";

fn main() {
    for embedded in ["workloads", "nemesis", "examples/locks", VDSO] {
        println!("cargo::rerun-if-changed={embedded}");
    }
    // The variable builds what other architectures get, so that it can be checked on this one.
    println!("cargo::rerun-if-env-changed=DETHRONE_WITHOUT_CLOCKS");
    println!("cargo::rustc-check-cfg=cfg(clocks)");
    if variable("CARGO_CFG_TARGET_ARCH") == "x86_64" && env::var_os("DETHRONE_WITHOUT_CLOCKS").is_none() {
        build_vdso(Path::new(&variable("OUT_DIR")));
        println!("cargo::rustc-cfg=clocks");
    }
}

/// Linked by hand, since rustc would add a version script of its own and the symbols need `LINUX_2.6`.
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

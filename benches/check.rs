//! Times `dethrone check` on a history of a million lines, as a whole process, and reports its peak memory.
//!
//! Every property is promised and has to pass, so that no check can return early.

mod histories;

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised, where the figures would mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("history.jsonl");
    let lines = histories::write(&path, false)?;
    let mut seconds = Vec::new();
    for _ in 0..5 {
        let started = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_dethrone")).arg("check").arg(&path).output()?;
        seconds.push(started.elapsed().as_secs_f64());
        let said = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "the history did not pass:\n{}", String::from_utf8_lossy(&said));
    }
    seconds.sort_by(f64::total_cmp);
    let peak_mb = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() * 1024 / 1_000_000;
    println!("check: {lines} lines, {} MB", path.metadata()?.len() / 1_000_000);
    println!("  time    {:.2} s, the median of 5 ({:.2} to {:.2} s)", seconds[2], seconds[0], seconds[4]);
    println!("  memory  {peak_mb} MB at its peak");
    Ok(())
}

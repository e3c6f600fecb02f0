//! Times `dethrone report` on a run of a million lines with a stale write in its middle, and Chromium's opening of the page.

#[path = "../tests/live/browser.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod browser;
mod histories;

use std::fmt::Write;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

/// Each node's, spread over the run's thousand seconds.
const LOG_LINES: usize = 100_000;

fn median(mut seconds: Vec<f64>) -> f64 {
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised, where the figures would mean nothing.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let dir = tempfile::tempdir()?;
    let lines = histories::write(&dir.path().join("history.jsonl"), true)?;
    std::fs::create_dir(dir.path().join("logs"))?;
    for node in 1..=5 {
        let mut log = String::new();
        for line in 0..LOG_LINES {
            writeln!(
                log,
                "{:10.6} main | node {node} has appended entry {line} to its log, and synced it",
                line as f64 / 100.0
            )?;
        }
        std::fs::write(dir.path().join(format!("logs/n{node}.log")), log)?;
    }
    let (page, mut writing, mut opening) = (dir.path().join("report.html"), Vec::new(), Vec::new());
    for _ in 0..5 {
        let started = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_dethrone")).arg("report").arg(dir.path()).output()?;
        writing.push(started.elapsed().as_secs_f64());
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let mut tab = browser::Tab::open(&page);
        let painted =
            "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";
        opening.extend(tab.evaluate(painted).as_f64().map(|milliseconds| milliseconds / 1e3));
        ensure!(tab.text("#operations .proof").contains("epoch 54"), "the page lacks the stale write");
    }
    println!("report: {lines} lines of history, and {} of logs", 5 * LOG_LINES);
    println!("  size     {:.2} MB", page.metadata()?.len() as f64 / 1e6);
    println!("  writing  {:.2} s, the median of 5", median(writing));
    println!("  opening  {:.2} s, the median of 5", median(opening));
    Ok(())
}

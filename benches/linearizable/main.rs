//! Times the check of linearizability beside `porcupine-rs`, each in a process of its own with 30 s and 4 GB.
//!
//! The public histories are in the directory that `DETHRONE_JEPSEN` names. An argument selects rows by name.

mod generate;
mod peer;

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use dethrone::{History, Verdict};
use generate::Parameters;
use nix::sys::resource::{Resource, UsageWho, getrusage, setrlimit};
use nix::sys::signal::Signal;

const DETHRONE: &str = env!("CARGO_BIN_EXE_dethrone");
const CAP_SECONDS: u32 = 30;
const CAP_BYTES: u64 = 4_000_000_000;

/// The result of checking one history.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Timing {
    /// `None` if the check hit the time or memory limit.
    is_valid: Option<bool>,
    seconds: f64,
    peak_mb: i64,
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["--alone", checker, path] => time_in_this_process(checker, path),
        ["--bench"] => compare(""),
        [wanted, "--bench"] => compare(wanted),
        // `cargo test --all-targets` runs this too, unoptimised, where the figures would mean nothing.
        _ => Ok(()),
    }
}

/// `ours` and `peer` are timed once the history is in memory. `whole` is all of `dethrone check`.
fn time_in_this_process(checker: &str, path: &str) -> Result<()> {
    setrlimit(Resource::RLIMIT_AS, CAP_BYTES, CAP_BYTES)?;
    let check: Box<dyn Fn() -> Option<bool>> = match checker {
        "ours" => {
            let history = History::open(path)?;
            Box::new(move || {
                let verdict = dethrone::check(&history, &[]).verdict();
                (verdict != Verdict::Inconclusive).then_some(verdict == Verdict::Passed)
            })
        }
        "peer" => {
            // A history with no write is not exported, and leaves the peer nothing to do.
            let exported = Command::new(DETHRONE).args(["export", path, "--output", "-"]).output()?;
            let operations = peer::operations(str::from_utf8(&exported.stdout)?)?;
            Box::new(move || Some(porcupine_rs::check_operations(&operations)))
        }
        _ => Box::new(|| {
            let code = Command::new(DETHRONE)
                .args(["check", path, "--time-limit", "25s"])
                .output()
                .ok()?
                .status
                .code()?;
            (code < 2).then_some(code == 0)
        }),
    };
    nix::unistd::alarm::set(CAP_SECONDS);
    let began = Instant::now();
    let (is_valid, seconds) = (check(), began.elapsed().as_secs_f64());
    // This process's `max_rss` would include the peak of its parent.
    let status = std::fs::read_to_string("/proc/self/status")?;
    let own =
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).unwrap_or_default().parse()?;
    let peak_kib = if checker == "whole" { getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() } else { own };
    println!(
        "{}",
        serde_json::to_string(&Timing { is_valid, seconds, peak_mb: peak_kib * 1024 / 1_000_000 })?
    );
    Ok(())
}

fn time(checker: &str, path: &Path) -> Result<Timing> {
    let began = Instant::now();
    let output = Command::new(std::env::current_exe()?).args(["--alone", checker]).arg(path).output()?;
    match std::os::unix::process::ExitStatusExt::signal(&output.status).map(Signal::try_from) {
        Some(Ok(Signal::SIGALRM)) => Ok(Timing { is_valid: None, seconds: CAP_SECONDS.into(), peak_mb: 0 }),
        // An allocation failed.
        Some(Ok(Signal::SIGABRT)) => {
            Ok(Timing { is_valid: None, seconds: began.elapsed().as_secs_f64(), peak_mb: 4000 })
        }
        _ if output.status.success() => Ok(serde_json::from_slice(&output.stdout)?),
        _ => bail!("{checker} failed on {}: {}", path.display(), String::from_utf8_lossy(&output.stderr)),
    }
}

/// Prints a row for some histories. The peer gets only the first `peers` of them, since it may hit a limit on each.
fn row(name: &str, paths: &[impl AsRef<Path>], peers: usize) -> Result<()> {
    let times = |checker, count| {
        paths.iter().take(count).map(|path| time(checker, path.as_ref())).collect::<Result<Vec<_>>>()
    };
    let all = [times("ours", paths.len())?, times("whole", paths.len())?, times("peer", peers)?];
    for (index, path) in paths.iter().enumerate() {
        let mut verdicts = all.iter().filter_map(|timings| timings.get(index)?.is_valid);
        let first = verdicts.next();
        ensure!(
            verdicts.all(|verdict| Some(verdict) == first),
            "they disagree on {}",
            path.as_ref().display()
        );
    }
    println!("{name}");
    for (checker, timings) in
        ["our check", "our process", "the peer's check"].iter().zip(all).filter(|row| !row.1.is_empty())
    {
        let count = |verdict| timings.iter().filter(|timing| timing.is_valid == verdict).count();
        let seconds = || timings.iter().map(|timing| timing.seconds);
        println!(
            "  {checker:<17}{:>9.4} s in all, {:>8.4} s and {:>4} MB at most; {} valid, {} invalid, {} at a cap",
            seconds().sum::<f64>(),
            seconds().fold(0.0, f64::max),
            timings.iter().map(|timing| timing.peak_mb).max().unwrap_or(0),
            count(Some(true)),
            count(Some(false)),
            count(None)
        );
    }
    Ok(())
}

fn compare(wanted: &str) -> Result<()> {
    match std::env::var_os("DETHRONE_JEPSEN") {
        _ if !"public histories".contains(wanted) => {}
        None => println!("public histories: SKIPPED, since DETHRONE_JEPSEN is not set"),
        Some(dir) => {
            let (dir, list) =
                (Path::new(&dir), std::fs::read_to_string(Path::new(&dir).join("verdicts.tsv"))?);
            let paths = Vec::from_iter(
                list.lines().skip(1).filter_map(|row| Some(dir.join(row.split_once('\t')?.0))),
            );
            row("public histories", &paths, paths.len())?;
        }
    }
    let unique = Parameters {
        operations: 10_000,
        clients: 10,
        values: None,
        unknown: 0.0,
        stale_reads: 0,
        is_plainly_stale: false,
        seed: 0,
    };
    let million = Parameters { operations: 1_000_000, clients: 20, unknown: 0.05, ..unique };
    let five = Parameters { operations: 100_000, values: Some(5), ..unique };
    let stale = Parameters { operations: 1000, unknown: 0.05, stale_reads: 1, ..five };
    // Each row has the number of seeds for our checker, and the number for the peer.
    let rows = [
        (unique, 3, 3),
        (Parameters { clients: 20, ..unique }, 1, 1),
        (million, 1, 0),
        (Parameters { stale_reads: 1, ..million }, 1, 0),
        (five, 1, 1),
        (Parameters { clients: 20, unknown: 0.05, ..five }, 1, 1),
        (stale, 100, 2),
        (Parameters { is_plainly_stale: true, ..stale }, 100, 2),
        (Parameters { clients: 20, is_plainly_stale: true, ..stale }, 100, 0),
        (Parameters { clients: 5, stale_reads: 20, ..stale }, 20, 0),
        (Parameters { stale_reads: 40, ..stale }, 20, 0),
    ];
    let dir = tempfile::tempdir()?;
    for (
        parameters @ Parameters {
            operations, clients, values, unknown, stale_reads, is_plainly_stale, ..
        },
        seeds,
        peers,
    ) in rows
    {
        let values = values.map_or("unique".to_owned(), |values| values.to_string());
        let stale = format!(", {stale_reads} {}stale", if is_plainly_stale { "plainly " } else { "" });
        let name = format!(
            "{operations} operations, {clients} clients, {values} values, {}% unknown{stale}",
            unknown * 100.0
        );
        let write = |seed| {
            let path = dir.path().join(format!("{seed}.edn"));
            std::fs::write(&path, generate::history(Parameters { seed, ..parameters })).map(|()| path)
        };
        if name.contains(wanted) {
            row(&name, &(0..seeds).map(write).collect::<Result<Vec<_>, _>>()?, peers)?;
        }
    }
    Ok(())
}

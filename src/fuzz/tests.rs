//! Runs each fuzz target on its samples, which include all that the fuzzer has found, and on seeded mutations of
//! them.

use std::fs;
use std::path::Path;

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::source::Builtins;
use crate::{plan, workload};

const MUTATIONS: [&[u8]; 10] =
    [b"", b"0", b"-1", b"18446744073709551615", b"1e999", b"\\u001b", b"\x1b", b"\xff", b"[", "é".as_bytes()];

fn run_target(target: &str, built_in: Option<&Builtins>) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz").join(target);
    let mut paths = Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let built_in = built_in.into_iter().flat_map(Builtins::all).map(|source| source.text.into_bytes());
    let samples = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()).chain(built_in));
    samples.iter().for_each(|sample| super::target(target)(sample));
    for seed in 0..300 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut bytes = samples.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..3) {
            let from = random.random_range(0..=bytes.len());
            let to = bytes.len().min(from + random.random_range(0..4));
            bytes.splice(from..to, MUTATIONS.choose(&mut random).unwrap().iter().copied());
        }
        let outcome = std::panic::catch_unwind(|| super::target(target)(&bytes));
        assert!(outcome.is_ok(), "seed {seed}: {}", bytes.escape_ascii());
    }
}

#[test]
fn damaged_histories_are_refused_or_reported() {
    run_target("history", None);
    run_target("jepsen", None);
}

#[test]
fn damaged_workloads_are_refused_or_loaded() {
    run_target("workload", Some(&workload::BUILT_IN));
}

#[test]
fn damaged_plans_are_refused_or_saved_whole() {
    run_target("plan", Some(&plan::BUILT_IN));
}

#[test]
fn no_damaged_frame_crosses_a_cut() {
    run_target("frame", None);
}

#[test]
fn damaged_replies_are_refused_or_read() {
    run_target("reply", None);
}

#[test]
fn damaged_files_of_a_hunt_are_refused_or_saved_whole() {
    run_target("hunt", None);
}

#[test]
fn damaged_lines_of_other_programs_are_refused_or_read() {
    run_target("lines", None);
}

#[test]
fn damaged_compose_projects_are_refused_or_keep_their_secrets() {
    run_target("compose", None);
}

#[test]
fn damaged_pem_files_and_build_files_are_refused_or_read() {
    run_target("files", None);
}

#[test]
fn damaged_messages_are_answered_intercepted_and_classified() {
    run_target("messages", None);
}

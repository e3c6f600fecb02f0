//! The systematic part of a hunt: what it learns, which scenarios it composes, and its files.

use std::collections::BTreeSet;
use std::time::Duration;

use super::candidate::{CandidatePlan, Origin};
use super::moments::{Catalog, Situation, situations};
use super::results::Coverage;
use super::scenario::Move;
use super::signals::Signal;
use super::tests::{begun, config, round_of, tolerating};
use super::{Search, Shard, Strategy, known, reductions};
use crate::fault::call::Syscall;
use crate::fault::network::message_pattern;
use crate::fault::occurrence::{Activity, Occurrence, Shape, Sighting, words};
use crate::fault::{Device, FaultKind};
use crate::plan::Step;
use crate::source::Source;

fn message(text: &str) -> Sighting {
    let what = Occurrence::Message {
        port: Some(7000),
        is_datagram: true,
        shape: Shape::Words(words(text.as_bytes())),
    };
    Sighting { what, is_at_support: false }
}

/// A round in which every step hit, and each span had a vote, a sync and a log line.
fn activity(plan: &CandidatePlan) -> Activity {
    let others = [
        Occurrence::Call { call: Syscall::Sync, file: Some("*.wal".into()) },
        Occurrence::Log(words(b"elected")),
    ];
    let seen =
        others.map(|what| Sighting { what, is_at_support: false }).into_iter().chain([message("vote")]);
    let span = Vec::from_iter(seen.map(|sighting| (sighting, 3)));
    Activity {
        hits: vec![true; plan.steps.len()],
        spans: vec![span; plan.steps.len() + 2],
        ..Activity::default()
    }
}

fn search(tolerates: &str) -> Search {
    begun(&config("viewstamped", |text| tolerating(tolerates, text)), Strategy::Guided, 1, Shard::WHOLE)
}

/// Plays rounds in which everything hits, and returns their plans.
fn play(search: &mut Search, rounds: u64) -> Vec<CandidatePlan> {
    let round = |number| {
        let (plan, _) = search.next().unwrap();
        search.explorer.observe(&plan, &activity(&plan));
        search.learn(plan.clone(), [(Signal::Sequence, number / 5)].into());
        plan
    };
    (0..rounds).map(round).collect()
}

fn coverage(search: &Search) -> Coverage {
    let mut covered = Coverage::default();
    search.report(&mut covered);
    covered
}

#[test]
fn the_search_covers_every_cell_and_goes_on_to_pairs_and_triples() {
    let mut search = search("['network', 'crash', 'pause', 'power-loss']");
    let plans = play(&mut search, 2500);
    let matrix = coverage(&search).matrix;
    assert_eq!(matrix.len(), 15, "three moments in five situations");
    let cells = |empty: bool| {
        matrix
            .iter()
            .filter(|row| !row.moment.starts_with("log"))
            .map(move |row| if empty { row.empty.len() } else { row.covered.len() })
    };
    assert!(cells(true).sum::<usize>() == 0 && cells(false).sum::<usize>() > 70, "{matrix:#?}");
    let strikes = |plan: &CandidatePlan| plan.moves.iter().filter(|it| matches!(it, Move::Strike(_))).count();
    assert!(BTreeSet::from_iter(plans.iter().map(strikes)).is_superset(&[1, 2, 3].into()));
}

#[test]
fn scenarios_choose_who_campaigns_and_aim_at_the_messages_of_a_node_that_is_back() {
    let mut search = search("['network', 'crash']");
    for _ in 0..80 {
        let (plan, _) = search.next().unwrap();
        let mut activity = activity(&plan);
        for (situation, span) in situations(&plan.steps).into_iter().zip(&mut activity.spans) {
            span.extend((situation == Situation::Election).then(|| (message("campaign"), 1)));
        }
        search.explorer.observe(&plan, &activity);
    }
    let plans = Vec::from_iter((0..600).map(|_| search.next().unwrap().0));
    let favoured = plans.iter().flat_map(|plan| &plan.moves).filter_map(|it| match it {
        Move::Favour(_, moment) => Some(moment.label()),
        _ => None,
    });
    assert_eq!(BTreeSet::from_iter(favoured), ["message `campaign`".to_owned()].into());
    let scenarios = plans.iter().filter(|plan| !plan.moves.is_empty());
    let lines = Vec::from_iter(scenarios.flat_map(CandidatePlan::lines));
    let is_aimed = |line: &&String| line.starts_with("intercept") && line.contains("to = \"step");
    assert!(lines.iter().filter(is_aimed).any(|line| line.contains("vote")), "{lines:#?}");
}

#[test]
fn scenarios_have_the_clock_faults_that_are_tolerated() {
    let plans = play(&mut search("['crash', 'clock-jump']"), 400);
    let scenarios = plans.iter().filter(|plan| !plan.moves.is_empty());
    let kinds = BTreeSet::from_iter(scenarios.flat_map(CandidatePlan::kinds));
    assert!(kinds.contains(&FaultKind::ClockJump) && !kinds.contains(&FaultKind::ClockDrift), "{kinds:?}");
}

#[test]
fn each_tolerated_pair_of_faults_on_a_leader_and_its_successor_is_played_once() {
    let plans = play(&mut search("['pause', 'crash']"), 150);
    let verbs = |plan: &CandidatePlan| {
        let on_leader = plan.steps.iter().filter(|step| step.targets.0 == ["leader"]);
        Vec::from_iter(on_leader.map(Step::verb)).join(" ")
    };
    let mut pairs = Vec::from_iter(plans.iter().filter(|plan| plan.origin == Origin::Pair).map(verbs));
    pairs.sort();
    assert_eq!(pairs, ["crash crash", "crash pause", "pause crash", "pause pause"]);
}

#[test]
fn connections_are_reset_at_their_calls_only_where_messages_go_over_tcp() {
    for (tolerates, is_datagram, resets) in [
        ("['network', 'crash']", false, true),
        ("['network', 'crash']", true, false),
        ("['crash']", false, false),
    ] {
        let mut search = search(tolerates);
        let what = Occurrence::Message { port: None, is_datagram, shape: Shape::Sizes([1, 9]) };
        let span = vec![(Sighting { what, is_at_support: false }, 3)];
        let runs = Vec::from_iter((0..400).map(|_| {
            let (plan, run) = search.next().unwrap();
            let spans = vec![span.clone(); plan.steps.len() + 2];
            search.explorer.observe(&plan, &Activity { spans, ..activity(&plan) });
            (plan.lines().iter().any(|line| line.contains("reset = true")), run.devices())
        }));
        assert_eq!(runs.iter().any(|(has_reset, _)| *has_reset), resets, "{tolerates}");
        assert!(runs.iter().all(|(has_reset, devices)| *has_reset == devices.contains(&Device::Sockets)));
    }
}

#[test]
fn the_steps_that_are_each_needless_are_dropped_at_once_or_else_all_but_the_waits() {
    let plan = round_of(&["pause = 'n1'", "sleep = '1s'", "crash = 'n2'", "isolate = 'n3'", "stop = 'n1'"]);
    let verbs = |plan: &CandidatePlan| Vec::from_iter(plan.steps.iter().map(Step::verb)).join(" ");
    let smaller = reductions::without_many(&plan, &[0, 1, 3].into());
    assert_eq!(Vec::from_iter(smaller.iter().map(verbs)), ["crash stop", "sleep crash stop"]);
    assert!(reductions::without_many(&plan, &BTreeSet::new()).is_empty());
}

#[test]
fn a_thread_is_held_only_until_a_tolerated_fault_hits_its_node() {
    for (tolerates, kind) in [("['crash']", FaultKind::Crash), ("['pause']", FaultKind::Pause)] {
        let plans = play(&mut search(tolerates), 300);
        let kinds = BTreeSet::from_iter(plans.iter().flat_map(CandidatePlan::kinds));
        assert_eq!(kinds, [kind, FaultKind::HoldCall, FaultKind::Load].into());
        for steps in plans.iter().map(|plan| &plan.steps) {
            for (index, held) in steps.iter().enumerate().filter(|(_, step)| step.verb() == "hold-call") {
                let next = steps[index + 1..].iter().take(2).find(|step| step.verb() != "sleep").unwrap();
                assert_eq!(
                    (next.fault().unwrap().kind(), next.targets.0.first()),
                    (kind, held.name.as_ref())
                );
            }
        }
    }
}

#[test]
fn where_calls_cannot_be_trapped_the_search_does_without_and_says_so() {
    let mut search = search("['network', 'crash']");
    play(&mut search, 100);
    assert!(
        search.explorer.record_trapping(Some("no seccomp"))
            && search.explorer.record_trapping(Some("no seccomp"))
    );
    for _ in 0..100 {
        assert!(search.next().unwrap().1.devices().is_empty());
    }
    assert!(coverage(&search).without_calls.unwrap().ends_with("no seccomp"));
}

#[test]
fn a_pattern_has_the_few_words_that_tell_a_message_from_the_others() {
    let texts = [
        r#"{"type":"vote","term":3,"ok":true}"#,
        r#"{"type":"vote","term":3,"ok":false}"#,
        r#"{"type":"ack","term":3,"ok":true}"#,
    ];
    let mut catalog = Catalog::default();
    catalog.learn(
        &[],
        &Activity { spans: vec![texts.map(|text| (message(text), 1)).into()], ..Activity::default() },
    );
    for text in texts {
        let pattern = catalog.moment(&message(text)).pattern.unwrap();
        let matches = Vec::from_iter(
            texts.into_iter().filter(|other| message_pattern(&pattern).unwrap().is_match(other.as_bytes())),
        );
        assert!(matches == [text] && !pattern.contains("term"), "{pattern}");
    }
}

#[test]
fn the_steps_tell_the_situation() {
    use Situation::*;
    let round = round_of(&[
        "crash = 'follower', name = 'a'",
        "sleep = '1s'",
        "isolate = 'leader', name = 'b'",
        "heal = 'a'",
        "await = 'write'",
        "heal = 'b'",
    ]);
    assert_eq!(
        situations(&round.steps),
        [Steady, Degraded, Degraded, Election, Election, Election, Rejoin, Restart]
    );
}

#[test]
fn a_corpus_is_read_back_whole_and_that_of_the_first_format_still_opens() {
    let dir = tempfile::tempdir().unwrap();
    let (path, tolerates) = (dir.path().join("nightly/corpus.json"), "['network', 'crash']");
    let (mut first, mut second, mut third) = (search(tolerates), search(tolerates), search(tolerates));
    first.use_corpus(&path).unwrap();
    play(&mut first, 60);
    first.explorer.save().unwrap();
    second.use_corpus(&path).unwrap();
    let plans = |search: &Search| {
        Vec::from_iter(search.explorer.corpus.entries.iter().map(|it| (it.plan.lines(), it.features.clone())))
    };
    assert_eq!(
        (plans(&second), &second.explorer.corpus.visits),
        (plans(&first), &first.explorer.corpus.visits)
    );
    let [covered, earlier] = [&first, &second].map(|search| coverage(search).matrix);
    assert!(
        covered
            .iter()
            .zip(&earlier)
            .all(|(first, second)| first.covered == second.earlier && second.covered.is_empty())
    );

    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/corpus-1.json"), &path).unwrap();
    third.use_corpus(&path).unwrap();
    assert!(plans(&third).len() == 12 && coverage(&third).matrix.iter().any(|row| !row.earlier.is_empty()));
}

#[test]
fn a_known_finding_must_say_more_than_its_property() {
    for (keys, advice) in [
        ("property = 'no-lost-writes'", "this would accept every violation of its property"),
        (
            "property = 'no-lost-writes'\nlog = '.'\nfaults = []",
            "this would accept every violation of its property",
        ),
        ("property = 'no-lost-writes'\nfaults = ['powerloss']", "did you mean `power-loss`?"),
        ("property = 'no-lost-write'\nfaults = ['crash']", "no-lost-writes"),
        ("property = 'recovers'\nlog = '('", "not a valid regular expression"),
    ] {
        let source = Source::from_text("known", format!("[[finding]]\ndescription = 'x'\n{keys}"));
        let error = known::parse(&source).unwrap_err().0;
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_round_is_reduced_to_a_known_findings_faults_even_if_they_were_aimed_by_the_others() {
    let text = "[[finding]]\ndescription = 'x'\nproperty = 'recovers'\nfaults = ['power-loss']";
    let finding = known::parse(&Source::from_text("known", text.to_owned())).unwrap().remove(0);
    let reduced = |steps: &[&str]| finding.without_other_faults(&round_of(steps)).map(|plan| plan.lines());
    assert_eq!(
        reduced(&["isolate = 'leader', name = 'a'", "power-loss = 'all'", "heal = 'a'"]).unwrap(),
        ["power-loss = \"all\""]
    );
    assert_eq!(
        reduced(&["isolate = 'leader', name = 'a'", "power-loss = 'a'"]).unwrap(),
        ["power-loss = \"any\""]
    );
    assert_eq!(reduced(&["power-loss = 'all'", "await = 'write'"]), None);
}

#[test]
fn shrinking_keeps_a_steps_aim_and_knows_a_reduction_again_in_a_smaller_plan() {
    let steps = [
        "intercept = 'all', matching = 'vote', nth = 2, how = 'drop'",
        "crash = 'leader'",
        "sleep = '1ms'",
        "pause = 'any'",
    ];
    let (plan, second) = (round_of(&steps), Duration::from_secs(1));
    let simpler =
        Vec::from_iter(reductions::simpler(&plan, second).iter().map(|plan| plan.lines().remove(0)));
    assert_eq!(simpler, [r#"intercept = "all", matching = "vote", nth = 2"#]);

    let without_first = |plan: &CandidatePlan| reductions::difference(plan, &plan.without(0..1));
    assert_eq!(without_first(&plan), without_first(&plan.without(3..4)));
    assert_ne!(without_first(&plan), reductions::difference(&plan, &plan.without(1..2)));
}

#[test]
fn a_covered_cell_stays_in_the_matrix_when_its_moment_turns_out_to_be_rare_there() {
    let mut search = search("['network', 'crash']");
    play(&mut search, 60);
    let covered =
        |search: &Search| -> usize { coverage(search).matrix.iter().map(|row| row.covered.len()).sum() };
    let before = covered(&search);
    // From now on, a vote is seen only in elections.
    let plan = round_of(&["crash = 'leader'", "await = 'leader'"]);
    let mut activity = activity(&plan);
    for (situation, span) in situations(&plan.steps).into_iter().zip(&mut activity.spans) {
        span.retain(|(sighting, _)| situation == Situation::Election || *sighting != message("vote"));
    }
    (0..1000).for_each(|_| search.explorer.observe(&plan, &activity));
    assert!(before > 0);
    assert_eq!(covered(&search), before);
}

#[test]
fn the_result_counts_the_states_that_were_new_in_the_last_quarter_of_the_rounds() {
    let late_states = |states: &[u64]| {
        let (mut search, mut covered) =
            (begun(&config("raft", str::to_owned), Strategy::Guided, 1, Shard::WHOLE), Coverage::default());
        for state in states {
            search.learn(CandidatePlan::default(), BTreeSet::from([(Signal::State, *state)]));
        }
        search.report(&mut covered);
        assert!(covered.kinds.contains("network") && !covered.kinds.contains("wipe"));
        covered.late_states
    };
    assert_eq!(late_states(&[1, 2, 3]), None);
    assert_eq!(late_states(&[1, 2, 3, 4, 5, 6, 1, 2]), Some(0));
    assert_eq!(late_states(&[1, 1, 1, 1, 1, 2, 3, 4]), Some(2));
}

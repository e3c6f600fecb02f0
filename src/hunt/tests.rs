//! The pure parts of a hunt: what the search draws, how shards share it out, and how plans are made smaller.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::candidate::{self, CandidatePlan};
use super::cluster::Cluster;
use super::generate::Generator;
use super::required::{Attempt, RequiredRounds, Status};
use super::signals::Signal;
use super::states::states_by_round;
use super::{RecordedRun, Search, Shard, Strategy, built_in, outcome, reductions, suspects};
use crate::fault::FaultKind;
use crate::history::History;
use crate::launcher::scratch::TempRunDir;
use crate::launcher::{TestConfig, TestOptions};
use crate::model::Property;
use crate::plan::{self, Step};
use crate::workload::{self, Choices};

pub(super) fn config(name: &str, change: impl FnOnce(&str) -> String) -> Arc<TestConfig> {
    let mut source = workload::BUILT_IN.find(name).unwrap();
    source.text = change(&source.text);
    let options = TestOptions {
        name: name.into(),
        source,
        choices: Choices::default(),
        runtime: None,
        results: "".into(),
    };
    Arc::new(TestConfig::load(options).unwrap())
}

/// A workload's text with this list in place of its own `tolerates`.
pub(super) fn tolerating(list: &str, text: &str) -> String {
    let rest = text.lines().filter(|line| !line.starts_with("tolerates ="));
    format!("tolerates = {list}\n{}\n", Vec::from_iter(rest).join("\n"))
}

pub(super) fn begun(config: &Arc<TestConfig>, strategy: Strategy, seed: u64, shard: Shard) -> Search {
    let mut search = Search::new(config.clone(), None, strategy, &[]).unwrap();
    search.begin(seed, shard);
    search
}

pub(super) fn round_of(steps: &[&str]) -> CandidatePlan {
    CandidatePlan {
        steps: steps
            .iter()
            .map(|step| {
                Step::read(
                    format!("step = {{ {step} }}").parse::<toml::Table>().unwrap()["step"]
                        .clone()
                        .try_into()
                        .unwrap(),
                )
                .unwrap()
            })
            .collect(),
        nodes: 5,
        ..CandidatePlan::default()
    }
}

#[test]
fn a_search_draws_every_kind_of_fault_that_is_tolerated_and_no_other() {
    use FaultKind::*;
    for (list, kinds) in
        [("['pause']", &[Pause][..]), ("['network', 'crash', 'power-loss']", &[Network, Crash, PowerLoss])]
    {
        let config = config("viewstamped", |text| tolerating(list, text));
        for strategy in [Strategy::Guided, Strategy::Random] {
            let (mut search, mut drawn) = (begun(&config, strategy, 1, Shard::WHOLE), BTreeSet::new());
            let (mut sizes, mut plans) = (BTreeSet::new(), BTreeSet::new());
            for state in 0..200 {
                let (candidate, run) = search.next().unwrap();
                drawn.extend(run.plan.rounds[0].kinds());
                sizes.insert(run.config.size());
                plans.insert(candidate.lines());
                search.learn(candidate, [(Signal::State, state)].into());
            }
            assert_eq!(Vec::from_iter(drawn), kinds);
            assert_eq!(sizes, [3, 4, 5].into());
            assert!(plans.len() > 50, "{}", plans.len());
        }
    }
}

#[test]
fn plans_that_reached_rare_states_are_varied_more_often() {
    let mut search = begun(&config("bully", str::to_owned), Strategy::Guided, 1, Shard::WHOLE);
    while search.next_required().is_some() {}
    let marked = |mark: &str| round_of(&["pause = 'leader'", &format!("await = 'log', matching = '{mark}'")]);
    search.learn(marked("rare"), [(Signal::State, 1)].into());
    (0..100).for_each(|_| search.learn(marked("common"), [(Signal::State, 2)].into()));
    let texts = Vec::from_iter((0..200).map(|_| search.next().unwrap().0.text()));
    let [rare, common] =
        ["rare", "common"].map(|mark| texts.iter().filter(|text| text.contains(mark)).count());
    assert!(rare > 3 * common && common > 0, "{rare} and {common}");
}

#[test]
fn a_cluster_lives_longer_if_it_was_slow_to_start_and_no_longer_than_its_members() {
    let seconds = Duration::from_secs;
    let cluster = |step, born| Cluster {
        rounds: vec![round_of(&[step])],
        speed: 1.0,
        devices: BTreeSet::new(),
        born: seconds(born),
        failovers: 0,
        retries_left: 0,
    };
    let is_spent =
        |cluster: Cluster, start_up, age| cluster.age(cluster.born + seconds(age), seconds(start_up)) >= 1.0;
    assert!(
        is_spent(cluster("pause = 'leader'", 0), 1, 10) && !is_spent(cluster("pause = 'leader'", 0), 5, 10)
    );
    assert!(!is_spent(cluster("pause = 'leader'", 60), 1, 10) && is_spent(cluster("wipe = 'any'", 60), 1, 2));
}

#[test]
fn a_running_cluster_gets_only_rounds_of_its_own_size_that_need_the_same_devices() {
    let mut search = begun(&config("raft", str::to_owned), Strategy::Guided, 1, Shard::WHOLE);
    for (speed, has_clocks) in [(1.0, false), (5.0, true)] {
        let rounds = vec![round_of(&["pause = 'leader'"])];
        let devices = has_clocks.then_some(crate::fault::Device::Clock).into_iter().collect();
        let cluster = Cluster { rounds, speed, devices, born: Duration::ZERO, failovers: 0, retries_left: 0 };
        let runs = Vec::from_iter((0..100).map(|_| search.draw_for(3, |it| cluster.suits(it)).unwrap().1));
        assert!(
            runs.iter()
                .all(|run| run.config.size() == 3
                    && !run.plan.devices().contains(&crate::fault::Device::Syncs))
        );
        assert_eq!(runs.iter().any(|run| run.plan.touches_clocks()), has_clocks);
    }
}

#[test]
fn a_round_whose_shared_clusters_were_spoilt_gets_its_three_tries_alone() {
    let mut required =
        RequiredRounds::new(vec![(round_of(&["pause = 'leader'"]), Status::Waiting)], [].into());
    let mut alone = Vec::new();
    while let Some(plan) = required.next(|_, _| true) {
        let is_alone = required.needs_fair_try(&plan);
        alone.push(is_alone);
        required.record(
            &plan,
            if is_alone { Attempt::Invalid("it starved".into()) } else { Attempt::Excused },
            [].into(),
        );
    }
    assert_eq!((alone, required.report().owed.len()), (vec![false, false, true, true, true], 1));
}

#[test]
fn a_round_that_missed_is_tried_again_before_those_that_have_not_begun() {
    let rounds = ["pause", "crash"].map(|verb| (round_of(&[&format!("{verb} = 'leader'")]), Status::Waiting));
    let mut required = RequiredRounds::new(rounds.into(), [].into());
    let missed = required.next(|_, _| true).unwrap();
    required.record(&missed, Attempt::Missed("it did not land".into()), [].into());
    assert_eq!(required.next(|_, _| true), Some(missed));
}

#[test]
fn only_a_round_whose_links_were_idle_in_every_try_is_given_up_without_a_try_at_real_speed() {
    for (busy_try, expected) in [(9, "no no no"), (1, "no no yes"), (2, "no no no yes")] {
        let mut required =
            RequiredRounds::new(vec![(round_of(&["isolate = 'leader'"]), Status::Waiting)], [].into());
        let mut alone = Vec::new();
        while let Some(plan) = required.next(|_, _| true) {
            let attempt = if alone.len() == busy_try { Attempt::Missed } else { Attempt::Idle };
            alone.push(if required.needs_fair_try(&plan) { "yes" } else { "no" });
            required.record(&plan, attempt("it did not land".into()), [].into());
        }
        assert_eq!((alone.join(" ").as_str(), required.report().unplayable.len()), (expected, 1));
    }
}

#[test]
fn idle_links_excuse_a_miss_only_if_no_step_was_skipped_before() {
    let header = include_str!("../../tests/formats/1/history.jsonl").lines().next().unwrap();
    let cut = r#"{"nodes":["n1"],"links":{"n1":["n2"]},"disturbed":{}}"#;
    let attempt = |skipped_at: u64| {
        let lines = [
            (1, "info", "round", r#"{"round":0}"#),
            (3, "invoke", "partition", cut),
            (4, "fail", "partition", cut),
            (skipped_at, "info", "skip", "{}"),
            (6, "info", "end", r#"{"ending":"finished"}"#),
        ];
        let lines = BTreeSet::from(lines).into_iter().map(|(time, phase, f, value)| {
            format!(r#"{{"process":"nemesis","time":{time},"type":"{phase}","f":"{f}","value":{value}}}"#)
        });
        let text = format!("{header}\n{}\n", Vec::from_iter(lines).join("\n"));
        let history = History::read("sample".as_ref(), text.as_bytes(), None).unwrap();
        let (findings, kinds) = (crate::check::check(&history, &[]), [FaultKind::Network].into());
        outcome::judge(&history, &findings, 0, &kinds, &mut BTreeSet::new())
    };
    assert!(matches!(attempt(5), Attempt::Idle(_)), "{:?}", attempt(5));
    assert!(matches!(attempt(2), Attempt::Missed(_)), "{:?}", attempt(2));
}

#[test]
fn the_round_of_a_violation_is_suspected_first_and_later_ones_only_of_a_lost_write() {
    let rounds = ["pause", "crash", "isolate", "stop"].map(|verb| round_of(&[&format!("{verb} = 'leader'")]));
    let verbs = |property| {
        let plans = suspects::among(&rounds, [(10, 0), (20, 1), (30, 2), (40, 3)].into_iter(), property, 25);
        let faults = |plan: &CandidatePlan| {
            Vec::from_iter(plan.steps.iter().filter(|step| step.fault().is_some()).map(Step::verb)).join("+")
        };
        Vec::from_iter(plans.iter().map(faults)).join(" ")
    };
    assert_eq!(verbs(Property::OneLeaderPerEpoch), "crash pause pause+crash");
    assert_eq!(verbs(Property::NoLostWrites), "crash isolate pause stop pause+crash+isolate+stop");
}

#[test]
fn the_ranked_rounds_exist_and_are_played_first_in_their_order() {
    let all = built_in::rounds(&<FaultKind as clap::ValueEnum>::value_variants().iter().copied().collect());
    let descriptions = BTreeSet::from_iter(all.iter().map(|round| round.description.as_str()));
    assert_eq!(descriptions.len(), all.len(), "two rounds have the same description");
    assert!(built_in::RANKED.lines().all(|line| descriptions.contains(line)));

    let mut search = begun(&config("raft", str::to_owned), Strategy::Guided, 1, Shard::WHOLE);
    let ranks = Vec::from_iter(std::iter::from_fn(|| Some(built_in::rank(&search.next_required()?.0))));
    assert!(ranks.is_sorted() && ranks[5] < usize::MAX, "{ranks:?}");
}

#[test]
fn rounds_that_interrupt_a_job_come_first_and_only_where_there_is_work() {
    for (work, expected) in [("", &[][..]), ("work.log.begins = 'job'\n", &[0, 1])] {
        let config = config("raft", |text| format!("{work}{text}"));
        let mut search = begun(&config, Strategy::Guided, 1, Shard::WHOLE);
        let rounds = std::iter::from_fn(|| Some(search.next_required()?.0)).enumerate();
        assert_eq!(
            Vec::from_iter(rounds.filter(|(_, round)| round.aims_at_job()).map(|(at, _)| at)),
            expected
        );
    }
}

#[test]
fn shards_share_out_the_ready_made_rounds_whatever_their_seeds_and_then_draw_different_plans() {
    let config = config("bully", str::to_owned);
    let share = |seed, shard: &str| {
        let mut search = begun(&config, Strategy::Guided, seed, shard.parse().unwrap());
        let ready_made = Vec::from_iter(std::iter::from_fn(|| Some(search.next_required()?.0.lines())));
        (ready_made, Vec::from_iter((0..5).map(|_| search.next().unwrap().0)))
    };
    let mut whole = share(1, "1/1").0;
    let mut parts = [share(2, "0/3").0, share(3, "1/3").0, share(4, "2/3").0].concat();
    whole.sort();
    parts.sort();
    assert!(whole == parts && whole.len() > 30);
    assert_eq!(share(1, "0/3"), share(1, "3/3"));
    assert_ne!(share(1, "1/3").1, share(1, "2/3").1);
}

#[test]
fn a_cluster_is_resized_only_where_its_quorum_follows() {
    let fixed = config("bully", |text| format!("quorum = 3\n{text}"));
    assert!(candidate::resized(&fixed, 3).is_none() && candidate::resized(&fixed, 7).is_none());
    let listed =
        config("bully", |text| text.replace("{{ nodes | map(attribute='ip') | join(',') }}", "a,b,c,d,e"));
    assert!(candidate::resized(&listed, 3).is_none());
    assert_eq!(candidate::resized(&config("paxos", str::to_owned), 3).unwrap().workload.quorum, 2);
    assert_eq!(candidate::resized(&config("lease", str::to_owned), 2).unwrap().size(), 2);
}

#[test]
fn removing_a_step_removes_those_that_refer_to_its_name() {
    let plan = round_of(&[
        "crash = 'leader', name = 'a'",
        "cut = { from = 'a', to = 'all' }, name = 'b'",
        "sleep = '1s'",
        "heal = 'b'",
    ]);
    assert_eq!(plan.without(0..1).lines(), ["sleep = \"1s\""]);
    assert_eq!(plan.without(1..2).without_unused_names().lines(), ["crash = \"leader\"", "sleep = \"1s\""]);
}

#[test]
fn every_reduction_is_smaller_and_every_step_can_go() {
    let plan = round_of(&[
        "isolate = 'leader', how = 'reset'",
        "sleep = '1500ms'",
        "pause = 'any'",
        "sleep = '0.5 failovers'",
        "crash = 'any'",
    ]);
    let failover = Duration::from_millis(500);
    let fewer = reductions::fewer_steps(&plan, failover);
    assert!(fewer.iter().all(|smaller| smaller.steps.len() < 5));
    assert!((0..5).all(|index| fewer.contains(&plan.without(index..index + 1))));
    let simpler =
        Vec::from_iter(reductions::simpler(&plan, failover).iter().map(|plan| plan.lines()[..2].join("; ")));
    assert_eq!(
        simpler,
        [
            r#"isolate = "leader"; sleep = "1500ms""#,
            r#"isolate = "leader", how = "reset"; sleep = "1.5 failovers""#
        ]
    );
}

#[test]
fn states_do_not_depend_on_which_node_is_which() {
    let text = include_str!("../../tests/formats/1/history.jsonl");
    let read = |text: &str| {
        let history = History::read("sample".as_ref(), text.as_bytes(), None).unwrap();
        BTreeSet::from_iter(states_by_round(&history).into_values().flatten())
    };
    let swapped = text.replace("\"n1\"", "\"nx\"").replace("\"n2\"", "\"n1\"").replace("\"nx\"", "\"n2\"");
    assert_eq!(read(text), read(&swapped));
    let calm = Vec::from_iter(text.lines().take_while(|line| !line.contains("\"round\""))).join("\n");
    assert!(read(&calm).len() < read(text).len() && read(&calm).is_subset(&read(text)));
}

#[test]
fn a_run_in_the_first_format_can_be_played_again() {
    let saved = RecordedRun::open(
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1").as_ref(),
        None,
        "".into(),
        &[],
    )
    .unwrap();
    let (config, property) = (&saved.run.config, Property::OneLeaderAtATime);
    assert_eq!((config.size(), config.workload.params["flaw"].as_str()), (3, Some("acks-before-commit")));
    assert!(saved.plans_to_shrink(property).iter().all(|start| start.run(config, 1, None).is_some()));
}

#[test]
fn a_mutation_can_change_one_delay_and_keep_the_other_options() {
    for (step, kept) in [
        ("stall-disk = 'all', delay = '77ms'", "stall-disk = \"all\", delay = "),
        ("slow = 'all', delay = '77ms', ports = [7]", "ports = [7]"),
    ] {
        let (parent, mut random) = (round_of(&[step]), ChaCha8Rng::seed_from_u64(1));
        let kinds = [FaultKind::DiskStall, FaultKind::Network];
        let mut generator = Generator { random: &mut random, kinds: &kinds };
        let children = (0..300).map(|_| generator.mutate(parent.clone(), &parent).steps);
        let mut texts = children.filter(|steps| steps.len() == 1).map(|steps| steps[0].text(", "));
        assert!(texts.any(|text| text.contains(kept) && !text.contains("77ms")), "{step}");
    }
}

#[test]
fn no_mutation_aims_a_wipe_at_more_than_one_node() {
    let config = config("viewstamped", |text| tolerating("['wipe', 'crash']", text));
    let mut search = begun(&config, Strategy::Guided, 1, Shard::WHOLE);
    for state in 0..300 {
        let (plan, _) = search.next().unwrap();
        for wipe in plan.steps.iter().filter(|step| step.verb() == "wipe") {
            assert!(wipe.targets == "any".into() || wipe.targets == "follower".into(), "{wipe:?}");
        }
        search.learn(plan, [(Signal::State, state)].into());
    }
}

#[test]
fn a_round_that_misses_three_times_is_listed_and_one_that_is_invalid_three_times_is_still_owed() {
    let rounds = ["pause", "crash", "isolate"]
        .map(|verb| (round_of(&[&format!("{verb} = 'leader'")]), Status::Waiting));
    let mut required = RequiredRounds::new(rounds.into(), [FaultKind::Pause, FaultKind::Network].into());
    let mut tries = [0; 3];
    while let Some(candidate) = required.next(|_, _| true) {
        let index = candidate.round.unwrap();
        tries[index] += 1;
        match (index, tries[index]) {
            (0, _) => required.record(&candidate, Attempt::Missed("it missed".into()), [].into()),
            (1, _) | (2, 1) => required.record(&candidate, Attempt::Invalid("it starved".into()), [].into()),
            _ => required.record(&candidate, Attempt::Played, candidate.kinds()),
        }
    }
    let report = required.report();
    assert_eq!((tries, required.count(|status| *status == Status::Played)), ([3, 3, 2], 1));
    assert!(matches!(&report.unplayable[..], [round] if round.why.as_ref().unwrap().contains("it missed")));
    assert!(matches!(&report.owed[..], [round] if round.why.as_ref().unwrap().contains("it starved")));
    assert_eq!(Vec::from_iter(report.not_landed.keys()), ["pause"]);
}

#[test]
fn a_round_that_does_not_suit_the_workload_is_listed_and_its_kind_is_owed_if_it_was_asked_for() {
    let config = config("lease", |text| tolerating("['pause', 'command']", text));
    let mut search = Search::new(config, None, Strategy::Guided, &[FaultKind::Command]).unwrap();
    search.begin(1, Shard::WHOLE);
    let report = search.required.report();
    let why = "the workload has no commands; give it a [command.NAME]";
    assert!(matches!(&report.unplayable[..], [round] if round.why.as_deref() == Some(why)), "{report:?}");
    assert_eq!(report.not_landed["command"].as_deref(), Some(why));
}

#[test]
fn a_jump_of_the_clock_can_be_kept_from_support_nodes_whatever_name_they_go_by() {
    let mut plan = round_of(&[
        "pause = 'support', name = 'a'",
        "crash = 'a', name = 'b'",
        "cut = { from = 'leader', to = 'all' }, name = 'c'",
        "await = 'log', matching = 'won', name = 'd'",
        "await = 'packet', from = 'leader', to = 'support', name = 'e'",
        "step-clock = 'd', by = '1s'",
        "step-clock = 'e', by = '1s'",
        "step-clock = 'b', by = '1s'",
        "step-clock = 'c', by = '1s'",
        "strobe-clock = 'others', by = '1s', every = '1s'",
        "step-clock = 'all', by = '1s'",
    ]);
    plan::spare_support_clocks(&mut plan.steps, &config("lease", str::to_owned).workload);
    let targets = Vec::from_iter(plan.steps.into_iter().skip(5).flat_map(|step| step.targets.0));
    assert_eq!(targets, ["candidates", "e", "candidates", "c", "followers", "candidates"]);
}

#[test]
fn discarding_a_run_removes_only_its_own_files() {
    let (config, home) = (config("bully", str::to_owned), tempfile::tempdir().unwrap());
    let run = round_of(&["pause = 'leader'"]).run(&config, 1, None).unwrap();
    for foreign in [&[][..], &["logs/notes.log", "summary.md"]] {
        let mut dir = run.begin(home.path(), None).unwrap();
        let scratch = TempRunDir::new(&dir.path, &config.workload);
        dir.log(0, &config.workload.nodes()[0], "main", "hello").unwrap();
        foreign.iter().for_each(|name| dir.save(name, "mine").unwrap());
        drop(scratch);
        let left = walkdir::WalkDir::new(&dir.path).sort_by_file_name().into_iter().flatten();
        let left = Vec::from_iter(left.map(|entry| entry.into_path()).filter(|path| path.is_file()));
        assert_eq!(left, Vec::from_iter(foreign.iter().map(|name| dir.path.join(name))));
        assert_eq!(dir.path.exists(), !foreign.is_empty());
    }
}

#[test]
fn a_jump_of_the_clock_that_nobody_asked_for_spares_support_nodes_and_is_not_owed_if_it_never_lands() {
    let config = config("lease", |text| text.replace("\ntolerates =", "\n# "));
    let mut search = begun(&config, Strategy::Guided, 1, Shard::WHOLE);
    for state in 0..300 {
        let (candidate, _) = search.next().unwrap();
        for jump in candidate.lines().iter().filter(|line| line.contains("-clock = ")) {
            assert!(["all", "others", "support"].iter().all(|wide| !jump.contains(wide)), "{jump}");
        }
        search.learn(candidate, [(Signal::State, state)].into());
    }

    let mut search = begun(&config, Strategy::Guided, 1, Shard::WHOLE);
    while let Some((candidate, _)) = search.next_required() {
        match search.is_tentative(&candidate) {
            true => search.record(&candidate, Attempt::Missed("it escaped".into()), [].into()),
            false => search.record(&candidate, Attempt::Played, candidate.kinds()),
        }
    }
    let report = search.required.report();
    assert!(report.owed.is_empty() && report.not_landed.is_empty(), "{report:?}");
    assert!(report.unplayable.iter().any(|round| round.plan == "clock-jump"));
    assert!((0..100).all(|_| !search.next().unwrap().0.kinds().contains(&FaultKind::ClockJump)));
}

#[test]
fn shrinking_keeps_the_steps_that_a_violated_expectation_counts_on() {
    let expect = "expect = \"'n2' in leaders\", name = 'moves'";
    let plan = round_of(&["pause = 'n1'", expect, "pause = 'n3'"]);
    let kept = |violated| {
        let mut smaller = reductions::fewer_steps(&plan, Duration::ZERO);
        smaller.retain(|smaller| reductions::keeps_expectation(smaller, &plan, violated));
        BTreeSet::from_iter(smaller.iter().map(CandidatePlan::lines))
    };
    assert_eq!(kept(plan.steps[1].expectation().unwrap()), BTreeSet::from([plan.lines()[..2].to_vec()]));
    assert!(kept(Property::Recovers).contains(&plan.lines()[1..]));
}

//! Invariants, expectations, external checkers and assertions, on beacons: n1 always leads, and the others never do.

use std::fs;

use crate::harness::{PROJECT, WorkDir};
use crate::machine::need;

const RUN: &str = "run beacon.toml --duration 0s --nemesis plan.toml";
const PAUSE: &str = "step = [{ pause = 'n3' }, { sleep = '100ms' }]";

/// Asserts the verdict of each property, and some text of its reason or its violation.
#[track_caller]
fn assert_verdicts(work_dir: &WorkDir, expected: &[(&str, &str, &str)]) {
    let properties = &work_dir.result()["properties"];
    for (name, verdict, text) in expected {
        let property = &properties[name];
        assert!(
            property["verdict"] == *verdict && property.to_string().contains(text),
            "{name} in {properties:#}"
        );
    }
}

#[test]
fn each_invariant_gets_a_verdict() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon(
        r#"[invariant]
one = { that = "leaders | length <= 1" }
third = { that = "reply.n3.status == 200" }
all-answer = { that = "replies | length == 3" }
patient = { that = "replies | length == 3", grace = "1h" }
typo = { that = "reply.n1.statsu == 200" }
quiet-typo = { that = "replies | selectattr('leeds') | list | length <= 1" }
"#,
    );
    // The pause lasts until the others have been seen to answer without n3, several times over.
    let seen =
        "{ expect = 'replies | length == 2', name = 'two', within = '60s' }, { sleep = '300ms' }, ".repeat(4);
    work_dir.write("plan.toml", &format!("step = [{{ pause = 'n3' }}, {seen}]")).dethrone(RUN).exits(1);
    assert_verdicts(
        &work_dir,
        &[
            ("invariant:one", "passed", ""),
            ("invariant:third", "passed", ""),
            ("invariant:all-answer", "violated", "was false: n1 leads"),
            ("invariant:patient", "passed", ""),
            ("invariant:typo", "inconclusive", "did you mean `status`"),
            ("invariant:quiet-typo", "inconclusive", "no reply has had `leeds`"),
            ("expect:two", "passed", ""),
        ],
    );
    work_dir.dethrone("try beacon.toml").exits(3).prints("Not ready for faults: invariant:");
}

#[test]
fn an_expectation_fails_at_its_limit_and_can_be_withdrawn() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    work_dir.write(
        "plan.toml",
        r#"step = [{ pause = "n3" }, { expect = "'n2' in leaders", name = "moves", within = "4s" }]"#,
    );
    work_dir.dethrone(RUN).exits(1).prints("violated      expect:moves").prints("n2 does not lead");
    work_dir.dethrone("check results/latest --promise expect:moves=false --promise recovers").exits(0);

    work_dir
        .write("plan.toml", "step = [{ expect = 'leaders == []' }]")
        .dethrone(RUN)
        .exits(2)
        .prints("have a name");
    work_dir
        .write("plan.toml", "step = [{ expect = 'leaders | lenght == 1', name = 'a' }]")
        .dethrone(RUN)
        .exits(2)
        .prints("lenght");
    work_dir
        .write("plan.toml", "step = [{ expect = 'leeders', name = 'a' }]")
        .dethrone(RUN)
        .exits(2)
        .prints("`leaders`");
}

#[test]
fn a_checker_decides_its_property_and_is_inconclusive_if_it_gives_no_verdict() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon(
        r#"[checker]
reads = { command = ["sh", "-c", "grep -q finished && grep -q finished \"$DETHRONE_HISTORY\" && echo passed"] }
objects = { command = ["sh", "-c", "echo 'violated: <b>too</b> slow'; exit 1"] }
json = { command = ["echo", '{"verdict": "violated", "summary": "see there", "lines": [0, 5, 999999]}'] }
crashes = { command = ["sh", "-c", "echo passed; echo broken >&2; exit 3"] }
hangs = { command = ["sh", "-c", "echo passed; sleep 100"], timeout = "200ms" }
marked = { command = ["echo", "\uFEFFpassed"] }
endless = { command = ["cat", "/dev/zero"] }
rambles = { command = ["echo", "fine"] }
absent = { command = ["./absent"] }
"#,
    );
    work_dir.write("plan.toml", PAUSE).dethrone(RUN).exits(1);
    assert_verdicts(
        &work_dir,
        &[
            ("checker:reads", "passed", ""),
            ("checker:objects", "violated", "slow"),
            ("checker:json", "violated", r#""lines":[5]"#),
            ("checker:crashes", "inconclusive", "broken"),
            ("checker:hangs", "inconclusive", "did not end within"),
            ("checker:marked", "passed", ""),
            ("checker:endless", "inconclusive", "16 MiB or more"),
            ("checker:rambles", "inconclusive", "is no verdict"),
            ("checker:absent", "inconclusive", "cannot start"),
        ],
    );
    assert!(!work_dir.saved("report.html").contains("<b>too</b>"));
    // The verdicts are in the history, so the programs are not needed again.
    work_dir.dethrone("check results/latest").exits(1).prints("checker:objects");
}

/// Beacons beside a process that runs this command, and may report assertions.
fn with_assertions(process: &str) -> WorkDir {
    let work_dir = WorkDir::with_beacon(&format!("[process.asserter]\n{process}"));
    let workload = fs::read_to_string(work_dir.path("beacon.toml")).unwrap();
    work_dir.write("beacon.toml", &format!("assertions = true\n{workload}"));
    work_dir
}

#[test]
fn assertions_of_the_real_sdk_become_properties_and_outlive_a_restart() {
    let sdk = format!("{PROJECT}/target/tools/antithesis");
    need!("sandbox", "python3", sdk.as_str());
    let command = format!(
        "command = ['python3', '{PROJECT}/tests/fixtures/work/asserter.py']\nenv.PYTHONPATH = '{sdk}'"
    );
    let ready = "[ready]\nlog = { matching = 'asserted', process = 'asserter' }";
    let work_dir = with_assertions(&format!("{command}\n{ready}"));
    let plan = "step = [{ restart = 'all' }, { await = 'log', matching = 'asserted', within = '60s' }]";
    work_dir.write("plan.toml", plan).dethrone(RUN).exits(1);
    assert_verdicts(
        &work_dir,
        &[
            ("assert:holds", "passed", ""),
            ("assert:starts", "passed", ""),
            ("assert:is restarted", "passed", ""),
            ("assert:fails at first", "violated", "asserter.py"),
            ("assert:no restart", "violated", "unreachable"),
            ("assert:never true", "inconclusive", "never true"),
        ],
    );
}

#[test]
fn a_hunt_judges_an_assertion_over_all_its_runs() {
    need!("sandbox");
    let script = r#"say() { echo "{\"antithesis_assert\": {\"hit\": $1, \"condition\": true, \"display_type\": \"Reachable\", \"message\": \"$2\"}}" >> "$ANTITHESIS_OUTPUT_DIR/sdk.jsonl"; }
say false restarted; say false never
if [ -e started ]; then say true restarted; fi
touch started; echo asserted; exec sleep 1000
"#;
    let work_dir = with_assertions(
        "command = ['sh', '{{ workload.dir }}/assert.sh']\n[ready]\nlog = { matching = 'asserted', process = 'asserter' }",
    );
    let plan = format!(
        "[[round]]\n{PAUSE}\n[[round]]\nstep = [{{ restart = 'n2' }}, {{ await = 'log', matching = 'asserted' }}]"
    );
    work_dir.write("assert.sh", script).write("plan.toml", &plan);
    let hunt =
        work_dir.dethrone("hunt beacon.toml --nemesis plan.toml --budget 15s --speed 1 --jobs 2").exits(3);
    hunt.prints("passed        assert:restarted")
        .prints("INCONCLUSIVE: too little evidence for assert:never\n");
}

#[test]
fn a_program_that_reports_no_assertion_does_not_pass() {
    need!("sandbox");
    let work_dir = with_assertions("command = ['sleep', '1000']");
    work_dir
        .write("plan.toml", PAUSE)
        .dethrone(&format!("{RUN} --promise recovers"))
        .exits(3)
        .prints("no program reported");
}

#[test]
fn a_last_assertion_needs_no_line_break_and_keeps_no_secret() {
    need!("sandbox");
    let line = r#"{"antithesis_assert": {"hit": true, "condition": false, "display_type": "Always", "message": "login {{ params.password }}"}}"#;
    let command = "command = ['sh', '-c', 'cat line >> $ANTITHESIS_SDK_LOCAL_OUTPUT; exec sleep 1000']";
    let work_dir = with_assertions(&format!(
        "{command}\n[params]\npassword = 'hunter2hunter2'\n[files]\nline = '{line}'"
    ));
    let output =
        work_dir.write("plan.toml", PAUSE).dethrone(RUN).exits(1).prints("violated      assert:login ");
    assert!(!(output.stdout + &work_dir.saved("history.jsonl")).contains("hunter2"));
}

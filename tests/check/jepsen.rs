//! Jepsen's histories: the public ones get their verdicts, each form reads alike, and damage is refused.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::{Checked, check, check_content};

/// A stale read at key 1, beside a key that is in order.
const EVENTS: [[&str; 4]; 12] = [
    ["0", "invoke", "write", "[1 7]"],
    ["0", "ok", "write", "[1 7]"],
    ["1", "invoke", "cas", "[2 [nil 3]]"],
    ["1", "info", "cas", ":timed-out"],
    [":nemesis", "info", "start", "nil"],
    ["0", "invoke", "write", "[1 9]"],
    ["0", "ok", "write", "[1 9]"],
    ["2", "invoke", "read", "[2 nil]"],
    ["2", "ok", "read", "[2 3]"],
    ["2", "invoke", "read", "[1 nil]"],
    ["2", "ok", "read", "[1 7]"],
    ["0", "invoke", "write", "[1 8]"],
];

fn spelt(line: impl Fn([&str; 4]) -> String) -> Vec<String> {
    EVENTS.into_iter().map(line).collect()
}

fn map([process, phase, f, value]: [&str; 4]) -> String {
    format!("{{:process {process}, :type :{phase}, :f :{f}, :value {value}}}")
}

/// A map on each line, from `process type f value` with semicolons between the events.
fn edn(events: &str) -> String {
    let fields = |event: &str| map(Vec::from_iter(event.trim().splitn(4, ' ')).try_into().unwrap()) + "\n";
    events.split(';').map(fields).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

fn violation(checked: &Checked) -> Value {
    assert_eq!(checked.code, 1, "{checked:?}");
    checked.json()["properties"]["linearizable"]["violations"][0].take()
}

/// The public histories are other people's data, so they are checked only if `DETHRONE_JEPSEN` names their directory.
/// A sample of our own, in the same layout, is always checked.
#[test]
fn every_listed_history_gets_its_verdict() {
    let sample = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "verdicts.tsv",
            "path\tmodel\tverdict\ngood.edn\tregister\tvalid\nbad.edn\tregister\tinvalid\n".to_owned(),
        ),
        ("good.edn", edn("0 invoke write 1; 0 ok write 1; 0 invoke read nil; 0 ok read 1")),
        ("bad.edn", spelt(map).join("\n")),
    ] {
        std::fs::write(sample.path().join(name), text).unwrap();
    }
    assert_listed_verdicts(sample.path());
    if let Some(public) = std::env::var_os("DETHRONE_JEPSEN") {
        assert_listed_verdicts(Path::new(&public));
    }
}

/// Checks each history in a directory's `verdicts.tsv`, which has a heading and then a path, a model and a verdict on
/// each line.
fn assert_listed_verdicts(dir: &Path) {
    let dir = dir.display();
    let list = std::fs::read_to_string(format!("{dir}/verdicts.tsv")).unwrap_or_else(|error| {
        panic!("cannot read {dir}/verdicts.tsv: {error}; correct or unset DETHRONE_JEPSEN")
    });
    assert!(list.lines().count() > 1);
    for row in list.lines().skip(1) {
        let [path, model, verdict, ..] = Vec::from_iter(row.split('\t'))[..] else { panic!("{row}") };
        let checked = check(&[&format!("{dir}/{path}"), "--model", model]);
        // Knossos calls these valid, though no read or cas in them succeeded.
        let unread = ["-.edn", "-9.edn", "-11.edn"].map(|end| format!("good/mongodb-v0-ack-rollback{end}"));
        let code =
            if unread.iter().any(|end| path.ends_with(end)) { 3 } else { i32::from(verdict == "invalid") };
        assert_eq!(checked.code, code, "{path}: {checked:?}");
    }
}

#[test]
fn each_form_gives_the_same_proof_packed_or_not() {
    let object = |[process, phase, f, value]: [&str; 4]| {
        let json = |edn: &str| {
            edn.strip_prefix(':')
                .map_or(edn.replace(' ', ",").replace("nil", "null"), |word| json!(word).to_string())
        };
        format!(r#"{{"process": {}, "type":"{phase}","f":"{f}","value":{}}}"#, json(process), json(value))
    };
    let row = |[process, phase, f, value]: [&str; 4]| format!("{process}\t:{phase}\t:{f}\t{value}");
    let odd = r#":error #error {:via [#object[X 0x1f "a \" }"] \} ##Inf #{1} #"\d"], :at #_[1] #:a{:b ()}} :time 5}"#;
    let forms = [
        spelt(map).join("\n"),
        format!("[{}]", spelt(map).join("\n")),
        format!("({} ; the end\n)", spelt(map).join(" ; a comment ]\n")),
        format!("[{}]", spelt(map).join(" ")),
        spelt(|event| format!("#jepsen.history.Op{}", map(event).replace('}', &format!(" {odd}"))))
            .join("\n"),
        format!("[{}]", spelt(object).join(",")),
        format!("[{}\n]\n", spelt(object).join(",\n")),
        spelt(row).join("\n") + "\tan error\nof two lines\n",
        spelt(|event| format!("INFO  jepsen.util - {}", row(event).replace('\t', "   "))).join("\n"),
        spelt(|event| format!("18:21\tINFO\t[jepsen worker 2] jepsen.print: {}", row(event))).join("\n")
            + "\nAll done\n",
    ];
    let summary = "at key 1, a read by process 2 returned 7, though the write of 9 by process 0 had finished before it \
                   began, and came after the write of 7 by process 0";
    for form in forms {
        let windows = format!("\u{feff}{}", form.replace('\n', "\r\n"));
        for bytes in
            [gzip(&form), form.clone().into(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
        {
            let found = violation(&check_content(bytes, &["--json"]));
            assert_eq!((&found["summary"], &found["lines"]), (&json!(summary), &json!([2, 7, 11])), "{form}");
        }
    }
}

#[test]
fn an_event_may_straddle_any_read_of_the_file() {
    let turn = |value: usize| {
        format!(
            "#x/y {}; {}\n",
            edn(&format!("0 invoke write {value}; 0 ok write nil")),
            "·".repeat(value % 90)
        )
    };
    let history = String::from_iter((0..9000).map(turn)) + &edn("1 invoke read nil; 1 ok read 8998");
    assert_eq!(violation(&check_content(history, &["--json"]))["lines"], json!([26_996, 26_999, 27_002]));
}

#[test]
fn the_terminal_and_the_page_show_the_operations_that_prove_it() {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("page.html");
    let checked = check_content(gzip(&spelt(map).join("\n")), &["--html", page.to_str().unwrap()]);
    let page = std::fs::read_to_string(page).unwrap();
    for words in ["process 0 completed the write of 9 at key 1", "process 2 completed the read of 7 at key 1"]
    {
        assert!(checked.stdout.contains(words) && page.contains(words), "{checked:?}");
    }
    assert!(page.contains(&map(EVENTS[10])));
}

#[test]
fn each_model_is_told_from_its_operations_and_keeps_its_rules() {
    let cases = [
        ("0 invoke write [1 2]; 0 ok write [1 2]; 0 invoke read nil; 0 ok read (1 2)", 0),
        ("0 invoke write #{1 2}; 0 ok write nil; 0 invoke read nil; 0 ok read #{2 1}", 0),
        (
            "0 invoke write 1; 0 ok write 1; 0 invoke cas [1 2]; 0 fail cas [1 2]; 0 invoke read nil; 0 ok read 1",
            0,
        ),
        ("0 invoke write 1; 0 fail write 1; 0 invoke read nil; 0 ok read 1", 1),
        ("0 invoke write 1; 0 ok write 1; 0 invoke read nil; 0 ok read nil", 1),
        (
            "0 invoke write 1; 0 info write 1; 1 invoke write 2; 1 ok write 2; 1 invoke read nil; 1 ok read 1",
            0,
        ),
        (
            "0 invoke get nil; 0 ok get \"\"; 0 invoke append \"a\"; 0 info append nil; 1 invoke get nil; 1 ok get \"a\"",
            0,
        ),
        ("0 invoke append \"a\"; 0 info append nil; 1 invoke get nil; 1 ok get \"aa\"", 1),
        ("0 invoke acquire nil; 0 ok acquire nil; 1 invoke acquire nil; 1 ok acquire nil", 1),
        ("0 invoke acquire [1 nil]; 0 ok acquire nil; 1 invoke acquire [2 nil]; 1 ok acquire nil", 0),
        (
            "0 invoke acquire nil; 0 ok acquire nil; 0 invoke release nil; 1 invoke acquire nil; 1 ok acquire nil",
            0,
        ),
        (
            "0 invoke add 1; 0 ok add 1; 0 invoke read nil; 0 ok read #{}; 1 invoke read nil; 1 ok read #{1}",
            0,
        ),
        ("0 invoke add [:k 1]; 0 ok add [:k 1]; 0 invoke read [:k nil]; 0 ok read [:k [2]]", 1),
        ("0 invoke add 1; 0 ok add 1", 3),
        ("0 invoke add 1; 0 ok add 1; 0 invoke read nil; 0 ok read [1]; 0 invoke read nil; 0 ok read nil", 3),
        ("0 invoke write nil; 0 ok write 3; 0 invoke read nil; 0 ok read 3", 0),
    ];
    for (events, code) in cases {
        let checked = check_content(edn(events), &[]);
        assert_eq!(checked.code, code, "{events}: {checked:?}");
    }
}

#[test]
fn a_register_may_begin_with_a_value() {
    let start = "0 invoke read nil; 0 ok read 0; 0 invoke cas [0 1]; 0 ok cas [0 1]; 0 invoke read nil";
    // The second has a value twice, and so takes the search.
    for more in ["", "1 invoke write 1; "] {
        let history = |read| edn(&format!("{more}{start}; 0 ok read {read}"));
        assert!(check_content(history(1), &[]).stdout.contains("--initial 0"));
        assert_eq!([1, 0].map(|read| check_content(history(read), &["--initial", "0"]).code), [0, 1]);
    }
}

#[test]
fn a_history_with_no_successful_read_or_cas_is_inconclusive() {
    for events in [
        "0 invoke write 1; 0 fail write 1",
        "0 invoke write 1; 0 ok write 1; 0 invoke read nil; 0 info read nil",
    ] {
        let checked = check_content(edn(events), &[]);
        assert!(checked.code == 3 && checked.stdout.contains("no read or cas succeeded"), "{checked:?}");
    }
}

#[test]
fn damage_is_refused_with_its_line_and_cause() {
    let write = edn("0 invoke write 1; 0 ok write 1");
    let after = |rest: &str| format!("{write}{rest}");
    let cases = [
        (after(&edn("0 invoke txn 1")), 3, "the model `register` has no `txn`"),
        (after(&edn("0 invoke add 1")), 3, "has no `add`"),
        (after(&edn("0 done write 1")), 3, "`done` is not a valid type"),
        (after(&edn("0 ok write 1")), 3, "has not invoked"),
        (after(&edn("0 invoke write 1; 0 invoke write 2")), 4, "line 3 is open"),
        (after(&edn("0 invoke write 1; 0 ok read 1")), 4, "differs"),
        (after(&edn("0 invoke cas 1")), 3, "not a pair"),
        (after(&edn("0 invoke read [1 nil]")), 1, "has no key"),
        (edn("0 invoke read [1 nil]; 0 ok read [2 5]"), 2, "the key is not that of line 1"),
        (edn("\"0\" invoke write 1"), 1, "as an integer"),
        (edn(":watcher invoke write 1"), 1, "is an integer"),
        (edn("0 invoke write 1; 0 ok write 3"), 2, "the value is not that of line 1"),
        (edn("0 invoke write [1 1]; 0 ok write [2 1]"), 2, "the key is not"),
        (edn("0 invoke add 1; 0 ok add 1; 0 invoke read nil; 0 ok read {1 2}"), 4, "collection"),
        (
            "0 :invoke :write 12\n0 :ok :write 12\n0 :invoke :read nil\n0 :ok :read 1".into(),
            4,
            "left of `12`",
        ),
        ("0 :invoke :read nil\n0 :ok :read ni".into(), 2, "left of `nil`"),
        ("0 :invoke :read nil\r0 :ok :read 1\r".into(), 1, "CR alone"),
        ("0 :invoke :read nil\n:nemesis :info :start nil\n0 o :read 1\n".into(), 3, "not a valid type"),
        (after("{:type :ok}"), 3, "no `process`"),
        (after("{:process 0 :process 1}"), 3, "twice"),
        (after("{:process 0 :type}"), 3, "without a value"),
        (after("{:process 0, :value [1 2}\n"), 3, "out of place"),
        (after("\n{:process 0, :error \"never\nclosed}\n"), 4, "never closed"),
        (after(&format!("{{:process 0\n{write}")), 3, "not closed before the next"),
        (after("garbage"), 3, "`garbage` is not an event"),
        (format!("[{write}"), 2, "ends before its first bracket"),
        (format!("[{write}]\n[{write}]"), 4, "more follows"),
        ("[]".into(), 1, "no operation"),
        (after(&format!("{{:value {}", "[".repeat(9_000_000))), 3, "deeper than 100"),
        (after(&"#_".repeat(9_000_000)), 3, "deeper than 100"),
        ("[".repeat(9_000_000), 1, "deeper than 100"),
        (after(&format!("{{:error \"{}", "x".repeat(129 << 20))), 3, "within 64 MiB"),
        ("[{\"process\":0,\"type\":\"invoke\",\"f\":\"read\"},\n{\"process\" 0}]".into(), 2, "expected `:`"),
        ("0\t:invoke\t:write\t1\n0\t:ok\t:write\t[1\n".into(), 2, "ends before its value"),
        ("0\t:invoke\t:write\t1\nnonsense\n".into(), 2, "`nonsense` is not an event"),
        (
            "INFO jepsen.core - begun\nINFO jepsen.util - 0\t:invok\t:read\tnil\n".into(),
            2,
            "not a valid type",
        ),
    ];
    let long = gzip(&write.repeat(20_000));
    let cut = (long[..long.len() - 4].to_vec(), 40_000, "is whole");
    for (content, line, cause) in
        cases.map(|(text, line, cause)| (text.into_bytes(), line, cause)).into_iter().chain([cut])
    {
        let checked = check_content(content, &[]);
        let names_both = checked.stderr.contains(&format!(":{line}: ")) && checked.stderr.contains(cause);
        assert!(checked.code == 2 && checked.stdout.is_empty() && names_both, "{cause}: {checked:?}");
    }
    assert!(check_content(write, &["--model", "kv"]).stderr.contains("the model `kv` has no `write`"));
}

#[test]
fn a_register_in_json_lines_needs_its_values_and_tells_null_from_none() {
    let line = |time: u64, phase: &str, f: &str, value: &str| {
        format!(
            "{{\"time\":{time},\"process\":0,\"type\":\"{phase}\",\"f\":\"{f}\",\"node\":\"n1\"{value}}}\n"
        )
    };
    let write = line(1, "invoke", "write", r#","value":5"#) + &line(2, "ok", "write", "");
    for (read, code) in [(r#","value":"5""#, 0), (r#","value":null"#, 1), ("", 3)] {
        let history = write.clone() + &line(3, "invoke", "read", "") + &line(4, "ok", "read", read);
        assert_eq!(check_content(history, &["--model", "register"]).code, code, "{read}");
    }
    let elsewhere = line(3, "invoke", "read", r#","key":"b""#) + &line(4, "ok", "read", r#","value":5"#);
    assert_eq!(check_content(write + &elsewhere, &["--promise", "linearizable"]).code, 1);
    let idle = line(1, "invoke", "write", r#","value":5"#);
    assert_eq!(check_content(idle, &["--model", "register"]).code, 3);
}

#[test]
fn an_exported_history_gets_the_same_verdict() {
    for (name, code, lost) in [("etcd", 0, 0), ("sentinel", 1, 169)] {
        let mut export = std::process::Command::new(env!("CARGO_BIN_EXE_dethrone"));
        let exported = export.args(["export", &crate::path(name), "--output", "-"]).output().unwrap();
        let checked = check_content(exported.stdout, &["--json"]);
        assert_eq!((checked.code, &checked.json()["measures"]["writes"]["lost"]), (code, &json!(lost)));
    }
}

#[test]
fn an_export_has_a_file_of_plain_values_for_each_key() {
    let dir = tempfile::tempdir().unwrap();
    let export = |keys: &[&str]| {
        let mut history = format!("{}\n", json!({"format": 1, "model": "register"}));
        let calls =
            keys.iter().zip(1..).flat_map(|(key, value)| [("write", key, value), ("read", key, value)]);
        for ((f, key, value), time) in calls.zip((1..).step_by(2)) {
            for (time, phase) in [(time, "invoke"), (time + 1, "ok")] {
                let line = json!({"time": time, "process": 0, "type": phase, "f": f, "node": "n1", "key": key, "value": value});
                history += &format!("{line}\n");
            }
        }
        std::fs::write(dir.path().join("history.jsonl"), history).unwrap();
        let output =
            std::process::Command::new(env!("CARGO_BIN_EXE_dethrone")).arg("export").arg(dir.path()).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
        let files = std::fs::read_dir(dir.path().join("history-keys")).unwrap();
        Vec::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()))
    };
    let files = export(&["../a", "__/a", "", "0"]);
    assert_eq!(files.len(), 4);
    for text in files {
        assert!(text.lines().count() == 4 && !text.contains('['), "{text}");
        assert_eq!(check_content(text, &[]).code, 0);
    }
    let whole = || std::fs::read_to_string(dir.path().join("history.edn")).unwrap();
    assert_eq!(check_content(whole(), &[]).code, 0);
    assert!(export(&["only"]).is_empty(), "the keys of an earlier export are gone");
    assert!(!whole().contains('['));
}

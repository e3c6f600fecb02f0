//! Histories in other spellings get the same result, and damaged ones an error that names the line.

use serde_json::Value;

use crate::{check, check_content, content};

const HEADER: &str = r#"{"format":1,"nodes":["n1","n2"],"model":"set"}"#;
const RUN: &str = r#"{"format":1,"nodes":["n1","n2"],"run":{}}"#;
const ASK: &str = r#"{"time":1,"process":0,"type":"invoke","f":"probe","node":"n1"}"#;
const YES: &str = r#"{"time":2,"process":0,"type":"ok","f":"probe","node":"n1","leads":true,"epoch":3}"#;
const PAUSE: &str = r#"{"time":1,"process":"nemesis","type":"invoke","f":"pause","value":{"nodes":["n1"]}}"#;

/// The parts of a result that hold no line number.
fn gist(history: impl AsRef<[u8]>) -> (i32, Value) {
    let checked = check_content(history, &["--json"]);
    (checked.code, checked.json()["measures"].take())
}

#[test]
fn encodings_line_ends_blank_lines_order_and_unknown_fields_change_nothing() {
    let plain = content("redis-cluster");
    let (header, events) = plain.split_once('\n').unwrap();
    let marked = format!("\u{feff}{plain}");
    let spellings: [Vec<u8>; 8] = [
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        plain.replace('\n', "\r\n").into(),
        format!("\n{}", plain.replace('\n', "\n \n")).into(),
        plain.trim_end().into(),
        plain
            .replace(r#"{"time""#, r#"{ "extra": {"time": []}, "time" "#)
            .replace(r#""process":"#, r#""process" : "#)
            .into(),
        [header].into_iter().chain(events.lines().rev()).collect::<Vec<_>>().join("\n").into(),
    ];
    let expected = gist(&plain);
    for (index, spelling) in spellings.into_iter().enumerate() {
        assert_eq!(gist(spelling), expected, "spelling {index}");
    }
}

#[test]
fn a_last_line_cut_off_anywhere_is_left_out_with_a_note() {
    let last = r#"{"time":2,"a":-1.5e3,"error":"é\u00e9","b":[true,null]}"#.as_bytes();
    for length in 1..last.len() {
        let checked = check_content([format!("{HEADER}\n{ASK}\n").as_bytes(), &last[..length]].concat(), &[]);
        assert!(
            checked.stdout.contains("cut off, and is left out (history line 3)"),
            "{length}: {checked:?}"
        );
    }
}

#[test]
fn damage_is_refused_with_its_line_and_cause() {
    let read = |line: &str| line.replace(r#""f":"probe""#, r#""f":"read","final":true,"value":"1,2""#);
    let cases: &[(&[&str], usize, &str)] = &[
        (&[], 1, "empty"),
        (&[r#"{"format":2}"#], 1, "upgrade dethrone"),
        (&[r#"{"format":"1"}"#], 1, "the number 1"),
        (&[r#"{"promises":{}}"#], 1, "needs `\"format\":1`"),
        (&[r#"{"format":1,"silence":"500"}"#], 1, "has no unit"),
        (&[r#"{"format":1,"torn":"yes"}"#], 1, "`torn`"),
        (
            &[r#"{"format":1,"promises":{"linearizable":true,"linearizable":false}}"#],
            1,
            "gives `linearizable` twice",
        ),
        (&[r#"{"format":1,"model":"queue"}"#], 1, "`model`"),
        (&[r#"{"format":1,"nodes":["a"],"quorum":2}"#], 1, "`quorum`"),
        (&[r#"{"format":1,"promises":{"elects-within":true}}"#], 1, "needs a bound"),
        (&[HEADER, ASK, HEADER], 3, "first line"),
        (&[HEADER, "[1,2]"], 2, "not a JSON object"),
        (&[HEADER, &ASK[..20], YES], 2, "one whole object on each line"),
        (&[HEADER, ASK, &YES[..20]], 3, "one whole object on each line"),
        (&[HEADER, &format!("{ASK}{YES}")], 2, "trailing characters"),
        (&[HEADER, YES], 2, "has not invoked"),
        (&[HEADER, ASK, ASK], 3, "operation of line 2 is open"),
        (&[HEADER, &ASK.replace(":1,", ":1.5,")], 2, "nanoseconds"),
        (&[HEADER, &ASK.replace(":1,", ":1,\"time\":2,")], 2, "duplicate field"),
        (&[HEADER, &ASK.replace("invoke", "begin")], 2, "`type`"),
        (&[HEADER, &ASK.replace("probe", "txn")], 2, "`f`"),
        (&[HEADER, &ASK.replace("probe", "cas")], 2, "model `set`"),
        (&[HEADER, &ASK.replace("n1", "N1")], 2, "not among the header's `nodes`"),
        (&[HEADER, ASK, &YES.replace("n1", "n2")], 3, "`node` differs"),
        (&[HEADER, ASK, &YES.replace("true", "null")], 3, "`leads` is missing"),
        (&[HEADER, ASK, &YES.replace("true", "\"true\"")], 3, "true or false"),
        (&[HEADER, ASK, &YES.replace(":3", ":-3")], 3, "an epoch is"),
        (&[HEADER, ASK, &YES.replace(":3", ":18446744073709551616")], 3, "an epoch is"),
        (
            &[HEADER, ASK, &YES.replace(":3", &format!(":{}{}", "[".repeat(9999), "]".repeat(9999)))],
            3,
            "`epoch`",
        ),
        (&[HEADER, &read(ASK), &read(YES)], 3, "a list"),
        (&[RUN, PAUSE, PAUSE], 3, "before the last one has ended"),
        (&[RUN, &PAUSE.replace("invoke", "ok")], 2, "has not begun"),
        (&[RUN, &PAUSE.replace("pause", "melt")], 2, "upgrade dethrone"),
        (&[RUN, &PAUSE.replace("n1", "n9")], 2, "`n9`"),
    ];
    for (lines, line, cause) in cases {
        let checked = check_content(lines.join("\n") + "\n", &[]);
        let names_both =
            checked.stderr.contains(&format!("history.jsonl:{line}: ")) && checked.stderr.contains(cause);
        assert!(checked.code == 2 && checked.stdout.is_empty() && names_both, "{cause}: {checked:?}");
    }
}

#[test]
fn bytes_that_are_no_history_are_refused() {
    for (bytes, cause) in [
        (vec![0x1f, 0x8b, 8, 0], "is whole"),
        (vec![0xfd, b'7', b'z'], "not UTF-8"),
        (vec![b'{'; 65 << 20], "longer than 64 MiB"),
    ] {
        let checked = check_content(bytes, &[]);
        assert!(checked.code == 2 && checked.stderr.contains(cause), "{checked:?}");
    }
}

#[test]
fn a_missing_file_is_named() {
    let checked = check(&["no-such-history.jsonl"]);
    assert!(checked.code == 2 && checked.stderr.contains("no-such-history.jsonl"), "{checked:?}");
}

#[test]
fn another_harnesss_nemesis_lines_are_only_notes() {
    let odd = r#"{"time":5,"process":"nemesis","type":"ok","f":"melt","value":["n9",{"by":3}]}"#;
    let checked = check_content(format!("{}{odd}\n{PAUSE}\n{PAUSE}\n", content("etcd")), &[]);
    assert!(checked.code == 0 && checked.stdout.contains(r#"melt ["n9",{"by":3}]"#), "{checked:?}");
}

#[test]
fn an_unknown_promise_never_passes_and_hides_no_violation() {
    let promising =
        |name| content(name).replacen(r#""promises":{"#, r#""promises":{"no-stale-write":true,"#, 1);
    let checked = check_content(promising("etcd"), &[]);
    assert!(checked.code == 3 && checked.stdout.contains("did you mean `no-stale-writes`?"), "{checked:?}");
    assert_eq!(check_content(promising("sentinel"), &[]).code, 1);
}

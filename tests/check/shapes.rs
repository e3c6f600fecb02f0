//! JSON in a shape that we do not read is refused with the shapes that we do read.

use serde_json::{Value, json};

use crate::{Checked, check, check_content};

const LISTED: [&str; 3] = ["JSON Lines", "a JSON array of Jepsen's events", "history.edn"];

fn lists_the_shapes(checked: &Checked) -> bool {
    checked.code == 2 && checked.stdout.is_empty() && LISTED.iter().all(|it| checked.stderr.contains(it))
}

/// An operation with the keys that Go gives Porcupine's, which etcd's robustness tests save.
fn operation() -> Value {
    json!({"ClientId": 1, "Input": {"Type": "range"}, "Call": 10, "Output": {"Revision": 2}, "Return": 20})
}

#[test]
fn json_of_another_shape_is_refused_with_the_shapes_that_are_read() {
    let (operation, etcd) = (operation(), "operations.json of etcd's robustness tests");
    let watch = json!({"Request": {"Key": "k"}, "Responses": [{"Events": [], "Revision": 2}]});
    let event = json!({"process": 0, "type": "invoke", "f": "write", "value": 1});
    let ours = json!({"time": 1, "process": 0, "type": "invoke", "f": "read", "node": "n1"});
    let many = Value::from(vec![event.clone(); 10_000]);
    for (content, line, cause) in [
        (format!("{operation:#}\n{operation:#}\n"), 1, etcd),
        (format!("\u{feff}\n{operation}\r\n{operation}\r\n"), 2, etcd),
        (format!("{:#}", json!([operation])), 2, etcd),
        (format!("{{\"format\":1}}\n{operation}\n"), 2, etcd),
        (format!("{watch:#}\n"), 1, "watch.json"),
        (json!([{"ClientId": 0, "Kind": false, "Value": 1, "Id": 0}]).to_string(), 1, "Porcupine's events"),
        (format!("{event}\n"), 1, "lacks `time`, `node`"),
        (format!("{ours:#}\n"), 1, "spread over several lines"),
        (json!({"history": many}).to_string(), 1, "it has `history`"),
        (json!({"format": 1, "events": many}).to_string(), 1, "`events` is not read"),
        (format!("{:#}", json!({"format": 1, "events": [event]})), 1, "spread over several lines"),
        (json!({"format": "theirs", "events": []}).to_string(), 1, "not an event"),
        (json!([{"op": "put", "start": 1, "end": 2}]).to_string(), 1, "it has `end`, `op`, `start`"),
        (json!([{"process": 0, "type": "ok", "f": "read"}]).to_string(), 1, "has not invoked"),
        (json!([{"process": "c1", "type": "invoke", "f": "read"}]).to_string(), 1, "is an integer"),
        (json!([[0, "invoke", "write", 1]]).to_string(), 1, "is not an event"),
        ("[1, 2]".to_owned(), 1, "not a JSON object"),
        ("[]".to_owned(), 1, "no operation"),
        ("{}".to_owned(), 1, "no keys"),
        ("null".to_owned(), 1, "not a JSON object"),
    ] {
        let checked = check_content(content, &["--model", "register"]);
        let names_both = checked.stderr.contains(&format!(":{line}: ")) && checked.stderr.contains(cause);
        assert!(lists_the_shapes(&checked) && names_both, "{cause}: {checked:?}");
        assert_eq!(checked.stderr.matches(LISTED[1]).count(), 1, "{checked:?}");
    }
}

#[test]
fn the_directory_of_a_robustness_test_is_refused_with_the_shapes_that_are_read() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir(dir.path().join("client-1")).unwrap();
    std::fs::write(dir.path().join("client-1/operations.json"), format!("{:#}\n", operation())).unwrap();
    let checked = check(&[dir.path().to_str().unwrap()]);
    assert!(lists_the_shapes(&checked), "{checked:?}");
}

#[test]
fn the_examples_in_the_refusal_are_read() {
    let refusal = check_content("{}", &[]).stderr;
    for (before, after) in [("event such as ", " on each line"), ("events, such as ", "; (3)")] {
        let example = refusal.split_once(before).unwrap().1.split_once(after).unwrap().0;
        let checked = check_content(example, &[]);
        assert_eq!(checked.code, 3, "{checked:?}");
    }
}

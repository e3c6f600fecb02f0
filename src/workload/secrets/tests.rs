use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::transport::Reply;
use crate::workload::Workload;
use crate::workload::template::{Variables, render};
use crate::workload::tests::source;

const REST: &str = r#"
[process.main]
command = ["serve", "{{ params | tojson }}"]

[probe]
postgres.query = "select 1"
leads = "true"
"#;

fn file(params: &str) -> Source {
    source(&format!("nodes = 1\nfailover = '1s'\n[params]\n{params}\n{REST}"))
}

fn set(settings: &[(&str, &str)]) -> Choices {
    let settings = settings.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    Choices { settings, ..Choices::default() }
}

fn with_password(password: &str) -> Secrets {
    Secrets::of(&file("password = ''"), &set(&[("password", password)]))
}

#[test]
fn a_string_is_secret_by_its_name_and_any_parameter_by_its_mark() {
    for name in ["password", "DB_PASSWORD", "PGPASSWORD", "authToken", "client-secret", "api_key", "db_pass"]
    {
        assert!(has_secret_name(name), "{name}");
    }
    for name in ["tokenizer", "secretary", "bypass", "passive", "key"] {
        assert!(!has_secret_name(name), "{name}");
    }
    let params = "token = 'abcd'\ntoken_ms = 5\ntoken_day = 2030-01-02\npassword = ''\npin = 1234\ntoken_kind = 'jwt'\n\
                  db = { user = 'me', password = 'efgh' }\ntokens = ['ijkl']\n[secrets]\npin = true\ntoken_kind = false";
    let expected = json!({
        "token": HIDDEN, "token_ms": 5, "token_day": "2030-01-02", "password": "", "pin": HIDDEN, "token_kind": "jwt",
        "db": {"user": "me", "password": HIDDEN}, "tokens": [HIDDEN],
    });
    assert_eq!(json!(Workload::load(&file(params), &set(&[])).unwrap().params), expected);
    let misspelt = Workload::load(&file("pin = 1\n[secrets]\npim = true"), &set(&[])).unwrap_err();
    assert!(misspelt.0.contains("did you mean `pin`?"));
}

#[test]
fn a_secret_is_hidden_however_it_is_escaped_encoded_or_cut() {
    let password = "Zq7x p@<\"é\\'$/Kw9y";
    let (secrets, scope) = (with_password(password), Variables::new(json!({"p": password})));
    let mut url = reqwest::Url::parse("http://n1/").unwrap();
    url.set_password(Some(password)).unwrap();
    url.query_pairs_mut().append_pair("p", password);
    let in_json = json!({"p": password}).to_string();
    let filtered = ["p", "p | tojson", "p | upper | replace('É', 'é')", "p | e", "[p]"]
        .map(|tag| render(&format!("{{{{ {tag} }}}}"), &scope).unwrap());
    let quoted = shlex::try_quote(password).unwrap().into_owned();
    let others = [url.to_string(), json!(in_json).to_string(), in_json, format!("{password:?}"), quoted];
    for spelt in filtered.into_iter().chain(others) {
        let text = format!("before {spelt} after");
        let is_gone =
            |hidden: &str| !["zq7x", "kw9y"].iter().any(|part| hidden.to_lowercase().contains(part));
        assert!(secrets.hide(&text).starts_with("before ") && secrets.hide(&text).ends_with(" after"));
        for limit in 0..=text.len() {
            assert!(is_gone(&secrets.hide(&text::excerpt(&text, limit))), "{text} cut at {limit}");
            let summary =
                Reply::from_bytes(format!("{}{text}", "-".repeat(400)).as_bytes()).summary("", limit * 4);
            assert!(is_gone(&secrets.hide(&summary)), "{summary}");
        }
    }
    for user in ["", "a:", "ab:", "abc:"] {
        let hidden = secrets.hide(&BASE64_STANDARD.encode(format!("{user}{password}"))).into_owned();
        assert!(hidden.contains(HIDDEN) && hidden.len() < HIDDEN.len() + 10, "{hidden}");
    }
}

#[test]
fn each_line_of_a_secret_is_hidden_and_a_short_one_only_as_a_word() {
    assert_eq!(with_password("first line\nsecond line\n").hide("a second line b"), "a [hidden] b");
    assert_eq!(with_password("1").hide("n1 sent 1 of 10"), "n1 sent [hidden] of 10");
    assert_eq!(with_password("").hide("as it is"), "as it is");
}

#[test]
fn a_saved_workload_has_no_secret_and_means_the_same_once_they_are_given() {
    let params = "password = 'postgres' # was postgres\nurl = 'db://me:postgres@n1'\npin = 0x4d2\n\
                  [secrets]\npin = true\n[variant.other.params]\npassword = \"\"\"\nQw\\u0065rty\"\"\"";
    let (original, plain) = (file(params), set(&[]));
    let workload = Workload::load(&original, &plain).unwrap();
    let saved = source(&workload.secrets.saved_text(&original, &plain));
    assert_eq!(saved.text.matches("postgres").count(), 1, "only the key is left in {}", saved.text);
    assert!(!saved.text.contains("rty") && !saved.text.contains("4d2"));
    assert_eq!(workload.params["url"], "db://me:[hidden:password]@n1");

    let missing = Workload::load(&saved, &plain).unwrap_err().0;
    assert!(missing.ends_with("--set password=VALUE --set pin=VALUE"), "{missing}");
    let given = set(&[("password", "postgres"), ("pin", "1234")]);
    let again = Workload::load(&saved, &given).unwrap();
    assert_eq!(again.members[0].programs, workload.members[0].programs);
    assert_eq!(again.secrets.saved_text(&saved, &given), saved.text);

    // The default is then no longer the password, so its copies must stay as they are.
    let changed = set(&[("password", "another")]);
    assert!(Secrets::of(&original, &changed).saved_text(&original, &changed).contains("me:postgres@"));
}

#[test]
fn no_error_quotes_a_secret() {
    let long = format!("all = {{ password = 'Zq7x{}', n = }}", "Zq7x".repeat(60));
    for params in [
        "password = Zq7xKw9y",
        "password = \"Zq7xKw9y",
        "password = \"Zq7x\\qKw9y\"",
        "password = \u{201c}Zq7xKw9y\u{201d}",
        "password: 'Zq7xKw9y'",
        "password = 'one'\npassword = 'Zq7xKw9y'",
        "password = ''\n[variant]\nx = { params = { password = 'Zq7xKw9y' }, nods = 3 }",
        "password = 'Zq7xKw9y'\n[ready]\nhttp.url = 'ftp://{{ params.password }}'",
        &long,
    ] {
        let error = Workload::load(&file(params), &set(&[])).unwrap_err().0;
        assert!(!error.contains("Zq7x") && !error.contains("Kw9y"), "{error}");
    }
    for key in ["pasword", "pin"] {
        let source = file("password = ''\npin = 98765\n[secrets]\npin = true");
        let error = Workload::load(&source, &set(&[(key, "Zq7xKw9y")])).unwrap_err().0;
        assert!(!error.contains("Zq7x") && !error.contains("98765"), "{error}");
    }
}

//! Finds the values of a Compose project that must stay out of the results.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use walkdir::WalkDir;

use super::config::Config;
use super::tool::MAX_PRINTED_MIB;
use crate::model::text;
use crate::source::PrivateValue;
use crate::workload::secrets::{Secrets, has_secret_name};

/// How much of a secret's file is searched for.
const MAX_SECRET_BYTES: u64 = 16 << 10;

/// How many entries a secret may have, if it is a directory.
const MAX_SECRET_ENTRIES: usize = 1000;

/// The password in a URL, or in a connection string.
static PASSWORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"://[^/:@\s"]*:([^/@\s"]+)@|(?i:password|pwd)=([^\s;&"']+)"#).expect("it is a valid pattern")
});

/// Variables are not named by the workload's author, so more of their names count as secret than of a parameter's.
static SECRET_VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i)(^|_)(key|auth|dsn|salt|cookie)$").expect("it is a valid pattern"));

fn passwords_in(value: &str) -> impl Iterator<Item = &str> {
    PASSWORD.captures_iter(value).map(|found| found.extract::<1>().1[0])
}

fn is_secret_variable(name: &str, value: &str) -> bool {
    // By convention, `PASSWORD_FILE` says where a password is, and `TLS_KEY` may do so too.
    let is_named = has_secret_name(name) && !name.ends_with("_FILE") && !is_a_switch(value);
    is_named || SECRET_VARIABLE.is_match(name) && is_telling(value) && !value.starts_with('/')
}

/// `printed` is all that Compose has printed.
pub fn values(
    config: &Config,
    printed: &str,
    dotenv: &BTreeMap<String, String>,
) -> Result<Vec<PrivateValue>, String> {
    let mut values = of_dotenv(dotenv);
    let mut add = |name: &str, value: &str, is_secret| {
        values.push(PrivateValue { name: name.to_owned(), value: value.to_owned(), is_secret })
    };
    for service in config.services.values() {
        let arguments = service.build.iter().flat_map(|build| &build.args);
        for (name, value) in service.environment.iter().chain(arguments) {
            let Some(value) = value else { continue };
            add(name, value, is_secret_variable(name, value));
            passwords_in(value).for_each(|password| add(name, password, true));
        }
    }
    for (name, service) in &config.services {
        let health_test = service.healthcheck.as_ref().and_then(|check| check.test.as_ref());
        let words = service.entrypoint.iter().chain(&service.command).chain(health_test).flatten();
        let passwords = words.flat_map(|word| passwords_in(word)).filter(|it| !it.starts_with('$'));
        passwords.for_each(|password| add(&format!("{name}_password"), password, true));
    }
    // A variable of the shell may have gone into a command, where it has no name, or stand in for one of `.env`.
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let as_json = serde_json::json!(value).to_string();
        if name != "PWD"
            && (is_secret_variable(&name, &value) || dotenv.contains_key(&*name))
            && is_telling(&value)
            && printed.contains(as_json.trim_matches('"'))
        {
            add(&name, &value, true);
        }
    }
    for (name, secret) in &config.secrets {
        let entries = secret.file.iter().flat_map(WalkDir::new).flatten();
        let entries = Vec::from_iter(entries.take(MAX_SECRET_ENTRIES + 1));
        if entries.len() > MAX_SECRET_ENTRIES {
            return Err(format!(
                "the secret `{name}` has more than the limit of {MAX_SECRET_ENTRIES} files; name a smaller directory"
            ));
        }
        let files = entries.iter().filter(|it| it.path().is_file());
        let texts = files.filter_map(|file| {
            let mut bytes = Vec::new();
            text::decoded(File::open(file.path()).ok()?)
                .take(MAX_SECRET_BYTES)
                .read_to_end(&mut bytes)
                .ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        });
        texts.chain(secret.text(dotenv)).for_each(|text| add(name, text.trim(), true));
    }
    values.retain(|private| !private.value.is_empty());
    Ok(values)
}

/// The directories of the Compose files that `files` mention, directly or through others. An included file has a `.env` of
/// its own, and what Compose prints does not say which were included.
pub fn dirs_of_mentioned_files(files: &[PathBuf]) -> BTreeSet<PathBuf> {
    let mention = Regex::new(r#"(?m)(?:^\s*-|path:|[\[,])\s*["']?([^"'\n:,\[]+\.ya?ml)\b"#);
    let (mention, mut seen, mut next) =
        (mention.expect("it is a valid pattern"), BTreeSet::new(), files.to_vec());
    while let Some(file) = next.pop() {
        let content = File::open(&file).and_then(|file| text::read_bounded(file, MAX_PRINTED_MIB));
        let content = String::from_utf8_lossy(&content.unwrap_or_default()).into_owned();
        let paths = mention.captures_iter(&content).flat_map(|it| file.with_file_name(&it[1]).canonicalize());
        next.extend(paths.filter(|path| path.is_file() && seen.insert(path.clone())));
    }
    seen.iter().filter_map(|path| Some(path.parent()?.to_owned())).collect()
}

/// Takes the values of `.env` out of a message.
pub fn hide(message: &str, dotenv: &BTreeMap<String, String>) -> String {
    let values = of_dotenv(dotenv);
    let values = values.iter().filter(|it| it.is_secret).map(|it| it.value.as_str());
    Secrets::of_values(values).hide(message).into_owned()
}

pub fn of_dotenv(dotenv: &BTreeMap<String, String>) -> Vec<PrivateValue> {
    let values = dotenv.iter().flat_map(|(name, value)| {
        let is_secret = is_telling(value) || has_secret_name(name) && !is_a_switch(value);
        let passwords = passwords_in(value).map(|password| (password.to_owned(), true));
        let values = [(value.clone(), is_secret)].into_iter().chain(passwords);
        values.map(|(value, is_secret)| PrivateValue { name: name.clone(), value, is_secret })
    });
    values.filter(|private| !private.value.is_empty()).collect()
}

/// Whether a value could give anything away. To hide every `3` or `6379` would only make the logs unreadable.
fn is_telling(value: &str) -> bool {
    value.len() >= 4 && value.parse::<u16>().is_err() && !is_a_switch(value)
}

/// Whether a value only turns something on or off, as in `ALLOW_EMPTY_PASSWORD=yes`.
fn is_a_switch(value: &str) -> bool {
    ["true", "false", "yes", "no", "on", "off", "0", "1"].contains(&value.to_lowercase().as_str())
}

//! The command line with its secrets hidden, so that it can be saved and printed.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::launcher::TestConfig;

/// Each `KEY=VALUE` that holds a secret, and what is shown in its place. It is global, as the command line is.
static HIDDEN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Keeps the secrets of a workload out of what [`arguments`] returns.
pub fn hide_secrets_of(config: &TestConfig) {
    let settings = config.options.choices.settings.iter();
    let shown =
        settings.map(|(key, value)| (format!("{key}={value}"), config.workload.secrets.setting(key, value)));
    HIDDEN.lock().expect("no holder panics").extend(shown.filter(|(typed, shown)| typed != shown));
}

/// The arguments that the program was given.
pub fn arguments() -> Vec<String> {
    let hidden = HIDDEN.lock().expect("no holder panics");
    let words = std::env::args_os().skip(1).map(|word| {
        let word = word.to_string_lossy();
        let (flag, setting) = word.strip_prefix("--set=").map_or(("", &*word), |setting| ("--set=", setting));
        format!("{flag}{}", hidden.get(setting).map_or(setting, String::as_str))
    });
    words.collect()
}

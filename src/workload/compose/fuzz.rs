//! Any bytes as what `docker compose config` prints.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Project;
use super::config::Config;
use crate::source::Source;
use crate::workload::{Choices, Workload};

const WORKLOAD: &str = "compose = 'compose.yml'\ncandidates = ['db']\nfailover = '1s'\n\
    probe = { http.url = 'http://{{ node.ip }}/', leads = 'json' }";

/// A project that loads has candidates, and hides each of its secrets. The variables of the service `dotenv` stand for
/// those of `.env`, which Compose prints in the same way. Returns the error that the user would see.
pub fn project(bytes: &[u8]) -> Option<String> {
    let printed: Value = serde_json::from_slice(bytes).ok()?;
    // The files of secrets would be read, wherever on this machine they are.
    if Config::deserialize(&printed).is_ok_and(|it| it.secrets.values().any(|secret| secret.file.is_some())) {
        return None;
    }
    let dotenv = BTreeMap::deserialize(&printed["services"]["dotenv"]["environment"]).unwrap_or_default();
    let project = Project::new(printed, &dotenv).ok()?;
    let source = Source {
        private_values: project.private_values.clone(),
        compose: Some(json!(project)),
        ..Source::from_text("unsaved", WORKLOAD.to_owned())
    };
    let workload = match Workload::load(&source, &Choices::default()) {
        Ok(workload) => workload,
        Err(error) => return Some(error.0),
    };
    assert!(!workload.candidates().is_empty());
    for secret in project.private_values.iter().filter(|it| it.is_secret && it.value.trim().len() >= 4) {
        let line = format!("<{}>", secret.value);
        assert!(workload.secrets.hide(&line).contains("[hidden]"), "{line:?} is shown");
    }
    None
}

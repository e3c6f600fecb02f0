//! Runs Compose, which alone knows how to read its format. It is only asked to print, and changes nothing.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use regex::Regex;
use serde_json::{Value, json};

use crate::model::text;

/// The limit on each Compose file that is named, and on `.env`.
const MAX_FILE_MIB: u64 = 1;

/// Only Compose knows which other files it reads. These two limits bound them all, even one that has no end.
pub const MAX_PRINTED_MIB: u64 = 8;
const MAX_MEMORY_GIB: u64 = 2;

const ENV_FILE_ADVICE: &str =
    "save it as UTF-8, with one NAME=VALUE on each line; `docker compose config` shows what is wrong";

/// The command that starts Compose.
pub struct Compose(&'static [&'static str]);

impl Compose {
    /// Finds Docker's plugin, or the same program standing alone. Version 1 cannot print JSON.
    pub fn find() -> Result<Self, String> {
        let commands = [Self(&["docker", "compose"]), Self(&["docker-compose"])];
        let is_usable = |compose: &Self| {
            let version = compose.command().args(["version", "--short"]).output();
            version.is_ok_and(|version| version.status.success() && !version.stdout.starts_with(b"1."))
        };
        commands.into_iter().find(is_usable).ok_or_else(|| {
            "Compose 2 or later must read this file, and `docker compose version` does not work here; install \
             Docker's package docker-compose-plugin, or docker-compose from Debian 13 or conda-forge"
                .to_owned()
        })
    }

    /// What some files say, with all variables filled in, and what Compose warns of.
    pub fn config(&self, files: &[PathBuf]) -> Result<(Value, Vec<String>), String> {
        files.iter().try_for_each(|file| check_size(file))?;
        let options = Vec::from_iter(files.iter().flat_map(|file| ["--file".as_ref(), file.as_os_str()]));
        self.print_config(&options, "")
    }

    /// The variables of the project's `.env`. Compose parses the file as that of a service which is made up for this.
    pub fn dotenv(&self, project_dir: &Path) -> Result<BTreeMap<String, String>, String> {
        let files = match std::env::var("COMPOSE_ENV_FILES").ok().filter(|list| !list.is_empty()) {
            Some(list) => list.split(',').flat_map(std::path::absolute).collect(),
            None => vec![project_dir.join(".env")],
        };
        files.iter().try_for_each(|file| check_size(file))?;
        let files = files.iter().filter(|file| file.is_file());
        let files = Vec::from_iter(files.map(|file| file.to_string_lossy().replace('$', "$$")));
        if files.is_empty() {
            return Ok(BTreeMap::new());
        }
        let project = json!({"name": "dotenv", "services": {"dotenv": {"image": "none", "env_file": files}}});
        let options = ["--env-file", "/dev/null", "--file", "-"].map(OsStr::new);
        // Compose quotes the line that it cannot parse, and that may hold a secret.
        let (config, _) = self
            .print_config(&options, &project.to_string())
            .map_err(|_| format!("Compose cannot read {}; {ENV_FILE_ADVICE}", text::listed(&files, 3)))?;
        let variables = config["services"]["dotenv"]["environment"].as_object().into_iter().flatten();
        Ok(variables.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect())
    }

    fn print_config(&self, options: &[&OsStr], input: &str) -> Result<(Value, Vec<String>), String> {
        let mut command = self.command();
        command.args(options).args(["config", "--format", "json"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let limit_memory = || -> std::io::Result<()> {
            let (soft, hard) = getrlimit(Resource::RLIMIT_DATA)?;
            Ok(setrlimit(Resource::RLIMIT_DATA, soft.min(MAX_MEMORY_GIB << 30), hard)?)
        };
        // SAFETY: the closure only makes two system calls, and allocates nothing.
        unsafe { command.pre_exec(limit_memory) };
        let output = command.spawn().and_then(|mut child| {
            child.stdin.take().expect("it is piped").write_all(input.as_bytes())?;
            child.wait_with_output()
        });
        let output = output.map_err(|error| format!("cannot run Compose: {error}"))?;
        let (warnings, errors) = warnings_and_errors(&String::from_utf8_lossy(&output.stderr));
        let advice = "check the files that `env_file`, `include` and `extends` name";
        if errors.iter().any(|line| line.starts_with("fatal error: ") && line.contains(" memory")) {
            return Err(format!(
                "Compose needs more than the limit of {MAX_MEMORY_GIB} GiB of memory; {advice}"
            ));
        }
        if output.stdout.len() as u64 > MAX_PRINTED_MIB << 20 {
            return Err(format!("Compose prints more than the limit of {MAX_PRINTED_MIB} MiB; {advice}"));
        }
        if !output.status.success() {
            let advice = "Compose refuses this file; correct it until `docker compose config` accepts it";
            return Err(format!("{advice}\n{}", [warnings, errors].concat().join("\n")));
        }
        let mut config = serde_json::from_slice(&output.stdout)
            .map_err(|error| format!("Compose did not print JSON: {error}; upgrade Compose"))?;
        unescape(&mut config);
        Ok((config, warnings))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.0[0]);
        command.args(&self.0[1..]);
        command
    }
}

fn check_size(file: &Path) -> Result<(), String> {
    if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_MIB << 20) {
        return Err(format!("{} is larger than the limit of {MAX_FILE_MIB} MiB; shorten it", file.display()));
    }
    Ok(())
}

fn warnings_and_errors(output: &str) -> (Vec<String>, Vec<String>) {
    let warning = Regex::new(r#"level=warning msg=(".*")"#).expect("it is a valid pattern");
    let env_file =
        Regex::new(r"^.*failed to read .*?: (line \d+|Invalid template)").expect("it is a valid pattern");
    let (mut warnings, mut errors) = (Vec::new(), Vec::new());
    for line in output.lines() {
        // What follows quotes the env file, and may hold a secret.
        if let Some(place) = env_file.find(line) {
            errors.push(format!("{}; {ENV_FILE_ADVICE}", place.as_str()));
            break;
        }
        match warning.captures(line) {
            // Most files have a `version`, and nothing depends on it.
            Some(_) if line.contains("`version` is obsolete") => {}
            Some(found) => warnings.push(serde_json::from_str(&found[1]).unwrap_or(found[1].to_owned())),
            None => errors.push(line.to_owned()),
        }
    }
    warnings.sort();
    warnings.dedup();
    (warnings, errors)
}

/// Compose doubles each `$` that it prints, so that its output could be read again.
fn unescape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace("$$", "$"),
        Value::Array(items) => items.iter_mut().for_each(unescape),
        Value::Object(fields) => fields.values_mut().for_each(unescape),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

//! Rebuilds a run from its directory, so that it can be replayed or shrunk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::candidate::CandidatePlan;
use super::{results, suspects};
use crate::check::{self, Finding, Findings};
use crate::history::{History, RunInfo};
use crate::launcher::{Run, RunDir, Runtime, TestConfig, TestOptions};
use crate::model::{OwnKind, Property, duration, speed, text};
use crate::plan;
use crate::source::{ConfigError, Source};
use crate::workload::{self, Choices, Secrets, compose};

pub struct RecordedRun {
    pub run: Run,
    history: History,
    pub findings: Findings,
}

impl RecordedRun {
    /// `programs` is where the files beside the workload are now, if they have moved.
    /// `secrets` has the values of its secret parameters, which were not saved.
    pub fn open(
        dir: &Path,
        programs: Option<&Path>,
        results: PathBuf,
        secrets: &[(String, String)],
    ) -> Result<Self, ConfigError> {
        let refuse = |why: &str| error(format!("{}: {why}", dir.display()));
        let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(refuse(why)) };
        let why = "this is a hunt's directory; name one of the runs in it, if it found something";
        require(!dir.join(results::FILE).is_file(), why)?;
        let why = "there is no history.jsonl in it; name a run's directory, such as results/latest";
        require(dir.join(History::FILE).is_file(), why)?;
        let history = History::open(dir).map_err(|error| ConfigError(error.to_string()))?;
        let why = "it has no saved plan; name a directory that `run`, `hunt` or `replay` has made";
        let info =
            history.setup.run.as_ref().filter(|_| dir.join(RunDir::PLAN).is_file()).ok_or(refuse(why))?;
        let (name, source) = workload_source(dir, info, programs)?;
        let runtime = clap::ValueEnum::from_str(&info.runtime, false)
            .map_err(|_| refuse("its runtime is unknown; upgrade dethrone"))?;
        let choices = Choices {
            variant: info.variant.clone(),
            settings: secrets.to_vec(),
            image: info.image.clone(),
            speed: info.speed,
            ..Choices::default()
        };
        let why = "its speed is not from 1 to 100; use the history as the run wrote it";
        require(info.speed.is_none_or(|speed| speed::parse(&speed.to_string()).is_ok()), why)?;
        let known = Secrets::of(&source, &choices);
        if let Some((key, _)) = secrets.iter().find(|(key, _)| !known.contains(key)) {
            return Err(refuse(&format!(
                "`{key}` is no secret parameter of this run, and --set gives only those here; to change another, \
                 use `dethrone run`"
            )));
        }
        let config =
            config(TestOptions { name, source, choices, runtime: Some(runtime), results }, &history, info)?;
        let mut plan = plan::BUILT_IN.find(&dir.join(RunDir::PLAN).to_string_lossy())?;
        plan.name = info.plan.clone();
        let length = duration::parse(&info.duration).map_err(|why| refuse(&why))?;
        let expect =
            info.expect.as_deref().map(str::parse::<Property>).transpose().map_err(|it| refuse(&it))?;
        let run = match info.tries_each_kind {
            true => Run::of_each_kind(Arc::new(config), plan, info.seed, expect)?,
            false => Run::new(Arc::new(config), plan, length, info.seed, expect)?,
        };
        Ok(Self { run, findings: check::check(&history, &[]), history })
    }

    /// Whether the workload's file now differs from the copy that the run saved.
    pub fn is_workload_edited(&self) -> bool {
        let TestOptions { name, source, choices, .. } = &self.run.config.options;
        let as_saved = |source: &Source| Secrets::of(source, choices).saved_text(source, choices);
        let current =
            workload::BUILT_IN.find(name).ok().filter(|it| it.dir.is_some() && it.dir == source.dir);
        current.is_some_and(|current| as_saved(&current) != as_saved(source))
    }

    /// Whether a finding's property was promised or expected.
    pub fn matters(&self, finding: &Finding) -> bool {
        finding.promised || Some(finding.property) == self.run.expect
    }

    /// The expected property if it was violated, and otherwise the promise that was violated first.
    pub fn violated(&self) -> Option<Property> {
        let expected = self.findings.earliest(|finding| Some(finding.property) == self.run.expect);
        Some(expected.or(self.findings.earliest(|finding| finding.promised))?.0)
    }

    /// The plans to begin shrinking with, the likeliest first.
    pub fn plans_to_shrink(&self, property: Property) -> Vec<CandidatePlan> {
        let Run { config, source, plan, duration, seed, .. } = &self.run;
        let mut rounds = CandidatePlan::of_rounds(&source.name, &plan.rounds, config.size());
        if let ([only], false) = (&mut rounds[..], plan.in_order) {
            only.duration = *duration;
        }
        let time = self.findings.earliest(|it| it.property == property).map_or(u64::MAX, |(_, it)| it.time);
        // A history that does not number its rounds played them in the seed's order.
        let played = self.history.nemesis.rounds.iter().zip(plan.order(*seed));
        suspects::among(
            &rounds,
            played.map(|(note, drawn)| (note.time, note.index.unwrap_or(drawn))),
            property,
            time,
        )
    }
}

fn error(message: String) -> ConfigError {
    ConfigError(text::printable(&message))
}

/// The workload's name on a command line, and its saved file, placed in the directory of the programs that it ran.
fn workload_source(
    dir: &Path,
    info: &RunInfo,
    programs: Option<&Path>,
) -> Result<(String, Source), ConfigError> {
    let mut source = workload::BUILT_IN.find(&dir.join(RunDir::WORKLOAD).to_string_lossy())?;
    // The name becomes part of a path.
    source.name =
        Path::new(&info.workload).file_name().map_or(source.name, |name| name.to_string_lossy().into_owned());
    let typed = info.command.get(1).unwrap_or(&info.workload).clone();
    if let Some(built_in) = workload::BUILT_IN.built_in(&typed).ok().filter(|_| info.dir.is_none()) {
        let saved = |(name, text): (&String, &String)| {
            (
                name.clone(),
                Source::read(&dir.join(name), "helper").map_or_else(|_| text.clone(), |it| it.text),
            )
        };
        (source.dir, source.helpers) = (None, built_in.helpers.iter().map(saved).collect());
        return Ok((workload::BUILT_IN.name_of_built_in(&typed), source));
    }
    let current = workload::BUILT_IN.find(&typed).ok();
    let recorded = info.dir.as_ref().map(PathBuf::from).filter(|recorded| recorded.is_dir());
    match programs.map(Path::to_owned).or(recorded).or(current.and_then(|it| it.dir)) {
        Some(place) => {
            let real = place.canonicalize().ok().filter(|place| place.is_dir());
            let refusal = || error(format!("--workload-dir: {} is no directory", place.display()));
            source.dir = Some(real.ok_or_else(refusal)?);
        }
        None if source.text.contains("workload.dir") || compose::is_named_in(&source) => {
            let was = info.dir.as_deref().unwrap_or(&typed);
            let advice = "name their directory with --workload-dir";
            return Err(error(format!("the workload's programs are no longer at {was}; {advice}")));
        }
        None => return Ok((dir.to_string_lossy().into_owned(), source)),
    }
    Ok((typed, source))
}

/// The configuration that the history's header describes. Only the options that differ from the defaults are set.
fn config(mut options: TestOptions, history: &History, info: &RunInfo) -> Result<TestConfig, ConfigError> {
    compose::resolve(&mut options.source, &options.choices)?;
    let defaults = workload::Workload::load(&options.source, &options.choices).ok();
    let is_main = |name: &str| name.strip_prefix('n').is_some_and(|number| number.parse::<u8>().is_ok());
    let nodes = match options.source.compose {
        Some(_) => history.setup.candidates.len(),
        None => history.setup.nodes.iter().filter(|node| is_main(node.as_str())).count(),
    };
    if defaults.as_ref().is_none_or(|it| it.nodes() != history.setup.nodes) {
        options.choices.nodes = Some(nodes as i64);
    }
    for (key, value) in &info.params {
        let value = with_plain_dates(value);
        let is_given = options.choices.settings.iter().any(|(set, _)| set == key);
        if !is_given && defaults.as_ref().is_none_or(|it| it.params.get(key) != Some(&value)) {
            options.choices.settings.push((key.clone(), as_typed(&value)));
        }
    }
    let promised = serde_json::json!(history.setup.promises);
    let written = defaults.as_ref().map(|it| serde_json::json!(it.promises));
    // An expectation is promised by the saved plan, so only its withdrawal is an option.
    let is_option =
        |it: &Property| it.own_kind() != Some(OwnKind::Expect) || !history.setup.promises.contains(*it);
    for name in
        Property::built_in().chain(history.setup.promises.own_checks()).filter(is_option).map(Property::name)
    {
        if written.as_ref().is_none_or(|written| written[name] != promised[name]) {
            options.choices.promises.push(match &promised[name] {
                Value::Null => format!("{name}=false"),
                Value::Bool(true) => name.to_owned(),
                terms => format!("{name}={}", as_typed(terms)),
            });
        }
    }
    let default = defaults.and_then(|it| Runtime::choose(None, &it, &options.source).ok());
    options.runtime = options.runtime.filter(|runtime| Some(*runtime) != default);
    TestConfig::load(options)
}

fn as_typed(value: &Value) -> String {
    value.as_str().map_or_else(|| workload::as_toml(value), str::to_owned)
}

/// Version 0.1.0 saved a date as an object with one key, which is private to the TOML library.
fn with_plain_dates(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_plain_dates).collect(),
        Value::Object(fields) => match fields.get("$__toml_private_datetime") {
            Some(date) => date.clone(),
            None => fields.iter().map(|(key, value)| (key.clone(), with_plain_dates(value))).collect(),
        },
        scalar => scalar.clone(),
    }
}

//! Workloads whose nodes are the services of a Compose file.
//!
//! The launcher has Compose read the file once, and keeps the resulting [`Project`] in the workload's source. A controller
//! thus needs neither Compose nor the user's files.

mod build;
mod config;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod keys;
mod members;
mod mounts;
mod pools;
mod private;
mod service;
#[cfg(test)]
mod tests;
mod tool;
mod volumes;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use super::container::StartCondition;
use super::file::File;
use super::secrets::Secrets;
use crate::model::text;
use crate::source::{ConfigError, PrivateValue, Source};
use config::Config;
use tool::Compose;

pub(super) use members::complete;
pub(super) use pools::Selection;
pub use service::Service;

/// The services of a Compose file.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Project {
    /// What Compose's own names of containers begin with.
    pub name: String,
    pub services: BTreeMap<String, Service>,
    /// The values that may have to stay out of the results.
    #[serde(skip)]
    private_values: Vec<PrivateValue>,
    /// What the user should know about the file as a whole.
    notes: Vec<String>,
}

impl Project {
    /// Has Compose read some files, of which the later ones override the earlier.
    pub fn read(files: &[PathBuf]) -> Result<Self, String> {
        if let Some(missing) = files.iter().find(|file| !file.is_file()) {
            return Err(format!("there is no file {}; correct the path", missing.display()));
        }
        let compose = Compose::find()?;
        let dotenv = compose.dotenv(files[0].parent().unwrap_or(Path::new("/")))?;
        let (config, warnings) = compose.config(files).map_err(|why| private::hide(&why, &dotenv))?;
        let mut project = Self::new(config, &dotenv)?;
        for dir in private::dirs_of_mentioned_files(files) {
            project.private_values.extend(private::of_dotenv(&compose.dotenv(&dir)?));
        }
        project.notes.extend(warnings.iter().map(|warning| format!("Compose warns: {warning}")));
        project.notes.extend(unlisted_override(files).map(|path| {
            format!("{} is not read; to have it read, make `compose` a list of both files", path.display())
        }));
        Ok(project)
    }

    fn new(config: serde_json::Value, dotenv: &BTreeMap<String, String>) -> Result<Self, String> {
        let text = config.to_string();
        let config: Config = serde_json::from_value(config).map_err(|error| {
            private::hide(&format!("what Compose printed cannot be read: {error}; upgrade Compose"), dotenv)
        })?;
        let services = config.services.keys().map(|name| (name.clone(), Service::new(name, &config, dotenv)));
        let services = BTreeMap::from_iter(services);
        let private_values = private::values(&config, &text, dotenv)?;
        let networks = "all services are on one network, so those that share none can reach each other";
        let notes = Vec::from_iter((config.networks.len() > 1).then(|| networks.to_owned()));
        Ok(Self { name: config.name, services, private_values, notes })
    }

    /// The project that [`resolve`] has left in a source.
    pub(super) fn of(source: &Source) -> Option<Self> {
        source.compose.as_ref().map(|project| Self::deserialize(project).expect("we serialized it"))
    }

    /// The services that run once: those whose end another waits for, and those that look like a set-up job.
    pub fn likely_one_shots(&self) -> Vec<&str> {
        let is_needed =
            |name: &str| self.services.values().any(|it| it.container.depends_on.contains_key(name));
        let services = self.services.iter();
        let services =
            services.filter(|(name, it)| self.is_awaited(name) || it.looks_like_a_job && !is_needed(name));
        services.map(|(name, _)| name.as_str()).collect()
    }

    /// Whether a service waits for this one to complete.
    fn is_awaited(&self, name: &str) -> bool {
        self.services
            .values()
            .any(|service| service.container.depends_on.get(name) == Some(&StartCondition::Completed))
    }
}

/// The file that Compose would merge into the first one if no file were named, unless it is listed.
pub fn unlisted_override(files: &[PathBuf]) -> Option<PathBuf> {
    let stem = files[0].file_stem()?.to_str().filter(|stem| ["compose", "docker-compose"].contains(stem))?;
    let mut paths =
        ["yml", "yaml"].map(|end| files[0].with_file_name(format!("{stem}.override.{end}"))).into_iter();
    paths.find(|path| path.is_file() && !files.contains(path))
}

/// Whether a workload names a Compose file.
pub fn is_named_in(source: &Source) -> bool {
    source.parse::<File>().is_ok_and(|file| file.compose.is_some())
}

/// If a workload names Compose files, reads them and keeps the result in its source.
pub fn resolve(source: &mut Source, choices: &Choices) -> Result<(), ConfigError> {
    if source.compose.is_some() {
        return Ok(());
    }
    // An error in the workload itself is reported when that is loaded.
    let Some(written) = source.parse::<File>().ok().and_then(|file| file.compose) else { return Ok(()) };
    let dir = source.dir.as_deref().unwrap_or(Path::new("/"));
    let files = Vec::from_iter(written.get_ref().items().iter().map(|name| dir.join(name)));
    let project = match files.is_empty() {
        true => Err("the list is empty; name a Compose file".to_owned()),
        false => Project::read(&files),
    };
    let project = project.map_err(|why| {
        let (first, rest) = why.split_once('\n').unwrap_or((&why, ""));
        let ConfigError(located) = source.error_at(written.span(), first);
        let message = format!("{located}\n{}", text::printable_lines(rest));
        Secrets::of(source, choices).hide_in_error(ConfigError(message.trim_end().to_owned()))
    })?;
    source.private_values = project.private_values.clone();
    let project = serde_json::to_value(project).map_err(|error| {
        source.error_at(written.span(), &format!("{error}; rename the files that the Compose file mounts"))
    })?;
    source.compose = Some(project);
    Ok(())
}

//! How the candidates report their work: in their logs, or to the witness.

use super::file;
use super::member::Member;
use super::template::render;
use crate::history::WorkEvent::{self, Aborts, Begins, Ends};
use crate::model::text;
use crate::source::{ConfigError, Source, Spanned};

#[derive(Debug)]
pub struct Work {
    /// The events that the program reports.
    pub events: Vec<WorkEvent>,
    /// Whether it posts them to the witness. If not, it logs them.
    pub is_posted: bool,
    /// Whether the work can have keys.
    pub has_keys: bool,
}

impl Work {
    /// Validates the table, and gives the patterns of a log to the candidates' programs.
    pub(super) fn new(
        source: &Source,
        table: &Spanned<file::Work>,
        members: &mut [Member],
    ) -> Result<Self, ConfigError> {
        let refuse = |message| Err(source.error_at(table.span(), message));
        let work = match (&table.get_ref().log, &table.get_ref().witness) {
            (None, Some(events)) => {
                Self { events: events.get_ref().clone(), is_posted: true, has_keys: true }
            }
            (Some(log), None) => {
                let log = log.get_ref();
                // A pattern for a beginning is often the start of the others, so it is tried last.
                let patterns =
                    [(Aborts, log.aborts.as_ref()), (Ends, log.ends.as_ref()), (Begins, Some(&log.begins))];
                let patterns =
                    Vec::from_iter(patterns.into_iter().filter_map(|(event, it)| Some((event, it?))));
                let mut has_keys = false;
                for member in members.iter_mut().filter(|member| member.is_candidate) {
                    let mut rendered = Vec::new();
                    for (event, written) in &patterns {
                        let pattern =
                            source.take(written, |written| compile(&render(written, &member.scope)?))?;
                        has_keys |= pattern.capture_names().any(|name| name == Some("key"));
                        rendered.push((*event, pattern.as_str().to_owned()));
                    }
                    let process = source.take_optional(&log.process, |name| {
                        member.find_process(name).map(|()| name.clone())
                    })?;
                    let programs = member.programs.iter_mut();
                    for program in programs.filter(|it| process.as_ref().is_none_or(|name| it.name == *name))
                    {
                        program.work_patterns = rendered.clone();
                    }
                }
                Self {
                    events: patterns.iter().map(|(event, _)| *event).collect(),
                    is_posted: false,
                    has_keys,
                }
            }
            (None, None) | (Some(_), Some(_)) => {
                return refuse(
                    "give [work] one of `log`, as in log = { begins = 'job start' }, and `witness`",
                );
            }
        };
        if !work.events.contains(&Begins) {
            return refuse("work must have a beginning; add \"begins\" to `witness`");
        }
        if work.events.contains(&Aborts) && !work.has_ends() {
            return refuse(
                "work with no `ends` is an instant, and cannot be aborted; add `ends`, or take out `aborts`",
            );
        }
        Ok(work)
    }

    pub fn has_ends(&self) -> bool {
        self.events.contains(&Ends)
    }
}

fn compile(pattern: &str) -> Result<regex::Regex, String> {
    let pattern = text::compile_regex(pattern)?;
    if pattern.is_match("") {
        return Err("this pattern matches every line; give it some of the line's own words".to_owned());
    }
    match pattern.capture_names().flatten().find(|name| *name != "key") {
        Some(other) => {
            Err(format!("only a group named `key` is read; rename `{other}`, or take its name away"))
        }
        None => Ok(pattern),
    }
}

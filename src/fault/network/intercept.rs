//! The options of `intercept`, which picks single messages out of a link's traffic.

use std::time::Duration;

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rule::{Fate, Interception};
use crate::fault::family::InvalidOption;
use crate::fault::options::{Length, Ordinal, Ports, Targets};
use crate::model::text::{excerpt, regex_error};

/// How many of a message's first bytes a pattern sees.
pub const MATCHED_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct InterceptOptions {
    /// The nodes that receive the messages. The default is all.
    pub to: Option<Targets>,
    /// Takes only messages from or to these ports.
    pub ports: Option<Ports>,
    /// A regular expression that must match in the first 256 bytes of a message.
    pub matching: Option<String>,
    /// The smallest and the largest size of a message, in bytes.
    pub sizes: Option<[usize; 2]>,
    /// Lets the earlier messages pass, and takes only this one. By default all are taken, until the heal.
    pub nth: Option<Ordinal>,
    /// How many messages to take, from the `nth` on.
    pub count: Option<Ordinal>,
    /// What happens to a message that is taken. The default is to hold it.
    pub how: Option<Fate>,
    /// How long a message or its copy is held. The default is until the heal.
    pub delay: Option<Length>,
    /// How long the step waits for the first message. The default is 4 failovers.
    pub within: Option<Length>,
}

/// Compiles a `matching`. It is applied to bytes, which need not be text.
pub fn message_pattern(text: &str) -> Result<Regex, String> {
    RegexBuilder::new(text)
        .unicode(false)
        .dot_matches_new_line(true)
        .build()
        .map_err(|error| regex_error(&error))
}

impl InterceptOptions {
    pub fn interception(&self, failover: Duration) -> Interception {
        Interception {
            sizes: self.sizes.unwrap_or([0, usize::MAX]),
            skip: self.nth.map_or(0, |nth| nth.0 - 1),
            count: self.count.map(|count| count.0).or(self.nth.map(|_| 1)).unwrap_or(u32::MAX),
            fate: self.how.unwrap_or_default(),
            delay: self.delay.map(|delay| delay.duration(failover)),
        }
    }

    pub fn validate(&self) -> Result<(), InvalidOption> {
        let invalid = |key, message: &str| Err(InvalidOption { key, message: message.to_owned() });
        if let Some(Err(why)) = self.matching.as_deref().map(message_pattern) {
            return invalid("matching", &why);
        }
        match self {
            Self { sizes: Some([least, most]), .. } if least > most || *most == 0 => {
                invalid("sizes", "write the least and then the most bytes, as in sizes = [40, 60]")
            }
            Self { how: Some(Fate::Drop), delay: Some(_), .. } => {
                invalid("delay", "a message that is dropped never arrives; leave `delay` or `how` out")
            }
            _ => Ok(()),
        }
    }

    /// A short label, and a phrase such as "a message like `vote` that was lost".
    pub fn in_words(&self) -> (&'static str, String) {
        let (label, participle) = match (self.how.unwrap_or_default(), self.delay) {
            (Fate::Hold, None) => ("messages held", "held back until the heal"),
            (Fate::Hold, Some(_)) => ("messages delayed", "delayed"),
            (Fate::Drop, _) => ("messages lost", "lost"),
            (Fate::Duplicate, _) => ("messages doubled", "delivered twice"),
        };
        let (which, was) = match self.interception(Duration::ZERO).count {
            1 => ("a message".to_owned(), "was"),
            u32::MAX => ("messages".to_owned(), "were"),
            count => (format!("up to {count} messages"), "were"),
        };
        let like =
            self.matching.as_ref().map(|text| format!(" like `{}`", excerpt(text, 80))).unwrap_or_default();
        let sizes =
            self.sizes.map(|[least, most]| format!(" of {least} to {most} bytes")).unwrap_or_default();
        (label, format!("{which}{like}{sizes} that {was} {participle}"))
    }
}

//! Rules: which frames are disturbed, and how. They overlap, and each is lifted separately.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::links::Links;
use crate::model::Node;

/// One end of a link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Node(Node),
    Clients,
}

impl End {
    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => Some(node),
            Self::Clients => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// Directions, as `(from, to)`.
    pub links: BTreeSet<(End, End)>,
    /// If there are any, only TCP and UDP packets from or to one of these ports are affected.
    pub ports: Vec<u16>,
    /// An interception takes only the messages that match this pattern.
    pub matching: Option<String>,
    pub effect: LinkEffect,
}

impl Rule {
    /// Whether nothing at all crosses its links.
    pub fn stops_everything(&self) -> bool {
        self.ports.is_empty() && matches!(self.effect, LinkEffect::Cut(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkEffect {
    Cut(Cut),
    Degrade(Degradation),
    /// TCP segments pass only if their connection began under the rule.
    Forget,
    Intercept(Interception),
}

/// Which messages are taken out of a link's traffic, and what becomes of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interception {
    /// The least and the most bytes of a message.
    pub sizes: [usize; 2],
    /// How many matching messages pass first, and how many are taken then.
    pub skip: u32,
    pub count: u32,
    pub fate: Fate,
    /// How long a message is kept, in the cluster's time. With `None` it is kept until the heal.
    pub delay: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It arrives late. On TCP, so does what follows it.
    #[default]
    Hold,
    /// It is lost. TCP would send it again, so there both ends get a reset.
    Drop,
    /// A datagram arrives, and later arrives again. TCP would ignore the copy, so it is left alone.
    Duplicate,
}

impl LinkEffect {
    /// The longest that a frame takes, if every one arrives, once and in order.
    pub fn mere_delay(self) -> Option<Duration> {
        match self {
            Self::Degrade(Degradation {
                delay,
                jitter,
                loss: 0.0,
                duplicate: 0.0,
                reorder: 0.0,
                bandwidth: None,
            }) => Some(delay + jitter),
            _ => None,
        }
    }
}

/// What becomes of a frame that may not pass. Where cuts overlap, the first of these wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cut {
    #[default]
    Drop,
    /// It is dropped, and a TCP segment is answered with a reset.
    Reset,
    /// It waits until the rule is lifted.
    Hold,
}

/// Durations are in the cluster's time, and shares from 0 to 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Degradation {
    pub delay: Duration,
    /// The most that is added to the delay, at random.
    pub jitter: Duration,
    pub loss: f64,
    pub duplicate: f64,
    pub reorder: f64,
    /// In bytes a second.
    pub bandwidth: Option<f64>,
}

impl Degradation {
    /// How much longer a frame takes that is to be overtaken.
    pub fn detour(&self) -> Duration {
        (self.delay + self.jitter).max(Duration::from_millis(25))
    }
}

/// The state of every link under some rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Connectivity {
    /// The directions that are wholly cut.
    pub links: Links,
    /// The directions that are too slow, lossy, held, or cut on some ports.
    #[serde(default)]
    pub disturbed: Links,
    /// The nodes whose links to the clients are cut or disturbed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Node>,
}

impl Connectivity {
    /// A link is sound if it only has delays that add up to no more than `tolerated`. So is one that has only
    /// forgotten its connections, since new ones work.
    pub fn under<'r>(rules: impl IntoIterator<Item = &'r Rule>, tolerated: Duration) -> Self {
        let (mut cut, mut unreachable) = (BTreeSet::new(), BTreeSet::new());
        let mut delays = BTreeMap::<_, Duration>::new();
        for rule in rules.into_iter().filter(|rule| rule.effect != LinkEffect::Forget) {
            // What is held does arrive in the end.
            let cuts = rule.stops_everything() && rule.effect != LinkEffect::Cut(Cut::Hold);
            for (from, to) in &rule.links {
                match from.node().zip(to.node()) {
                    Some(link) if cuts => cut.extend([link]),
                    Some(link) => {
                        let delay = delays.entry(link).or_default();
                        *delay = delay.saturating_add(rule.effect.mere_delay().unwrap_or(Duration::MAX));
                    }
                    None => unreachable.extend(from.node().or(to.node()).cloned()),
                }
            }
        }
        delays.retain(|link, delay| *delay > tolerated && !cut.contains(link));
        Self {
            disturbed: delays.into_keys().collect(),
            links: Links::from_iter(cut),
            unreachable: Vec::from_iter(unreachable),
        }
    }

    /// Whether any link between nodes is cut or disturbed.
    pub fn has_bad_links(&self) -> bool {
        self.links.cuts().chain(self.disturbed.cuts()).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_delays_that_add_up_to_what_is_tolerated_leave_a_link_sound() {
        let (from, to, milliseconds) = (Node::new("n1"), Node::new("n2"), Duration::from_millis);
        let is_sound = |tolerated, effects: &[LinkEffect]| {
            let links = BTreeSet::from([(End::Node(from.clone()), End::Node(to.clone()))]);
            let rule = |&effect| Rule { links: links.clone(), ports: Vec::new(), matching: None, effect };
            let rules = Vec::from_iter(effects.iter().map(rule));
            Connectivity::under(&rules, milliseconds(tolerated)).disturbed.carries(&from, &to)
        };
        let slow = Degradation { delay: milliseconds(15), jitter: milliseconds(5), ..Degradation::default() };
        assert!(is_sound(20, &[LinkEffect::Degrade(slow)]));
        assert!(!is_sound(19, &[LinkEffect::Degrade(slow)]));
        assert!(!is_sound(39, &[LinkEffect::Degrade(slow); 2]));
        assert!(!is_sound(99, &[LinkEffect::Degrade(Degradation { loss: 0.01, ..slow })]));
        assert!(!is_sound(99, &[LinkEffect::Degrade(slow), LinkEffect::Cut(Cut::Hold)]));
    }
}

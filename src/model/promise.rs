//! What can be checked, and what a system promises.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::Value;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::{duration, text};

/// Something that can be checked.
// Reports list the properties in the order of declaration. The numbers fix the order of `Ord`, and so of the promises
// in a saved history. `dethrone list` prints each doc comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Property {
    /// No two nodes claim the same epoch.
    OneLeaderPerEpoch = 0,
    /// No two nodes claim to lead at once, or for longer than a bound.
    OneLeaderAtATime = 1,
    /// No node claims a lower epoch than it has claimed before.
    EpochsNeverRegress = 2,
    /// No write is accepted in an epoch after a later epoch has taken one.
    NoStaleWrites = 3,
    /// Every acknowledged write is there at the end.
    NoLostWrites = 4,
    /// No value is there at the end more often than it was written.
    NoDuplicateWrites = 12,
    /// Each read returns what the last write left, in one order that fits real time.
    Linearizable = 9,
    /// A quorum that is up and linked has a leader within a bound.
    ElectsWithin = 5,
    /// After a full heal, the nodes settle on one leader within a bound.
    ConvergesWithin = 6,
    /// A leader that keeps its links to a quorum keeps leadership.
    StableLeader = 7,
    /// A node that is cut off from every quorum does not become leader.
    ElectionNeedsQuorum = 8,
    /// After a full heal, every member answers again, one leads, and a write succeeds.
    Recovers = 10,
    /// No process crashes by itself, or exits with no fault to explain it.
    NoUnplannedExits = 11,
}

impl Property {
    pub(crate) const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.first_chunk().unwrap();

    /// The properties that every run promises unless it withdraws them.
    pub(crate) const DEFAULT: [Self; 2] = [Self::Recovers, Self::NoUnplannedExits];

    /// Whether a promise of this property must have a time bound.
    pub(crate) fn needs_bound(self) -> bool {
        matches!(self, Self::ElectsWithin | Self::ConvergesWithin)
    }

    /// Whether the check depends on a run's timing, so that a run with unreliable timing cannot violate the property.
    pub(crate) fn is_liveness(self) -> bool {
        self.needs_bound() || matches!(self, Self::StableLeader | Self::ElectionNeedsQuorum | Self::Recovers)
    }

    /// Whether a part of any history can prove a violation, however the run ended.
    pub(crate) fn is_safety(self) -> bool {
        !self.is_liveness() && self != Self::NoUnplannedExits
    }

    /// The name in files, flags and reports, such as `one-leader-per-epoch`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// What the property requires, in one line.
    pub(crate) fn meaning(self) -> &'static str {
        self.get_documentation().unwrap_or_default().trim_end_matches('.')
    }
}

impl FromStr for Property {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|property| property.name() == name).ok_or_else(|| {
            format!("there is no property `{name}`; {}", text::suggest(name, Self::ALL.map(Self::name)))
        })
    }
}

/// What a promise adds to its property: nothing, a time bound, or `"all"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Qualifier {
    Plain,
    Within(Duration),
    All,
}

/// A promise of a property, or the withdrawal of one. Parse it from `NAME` or `NAME=VALUE`.
#[derive(Clone, Copy, Debug)]
pub struct Promise {
    pub(crate) property: Property,
    qualifier: Option<Qualifier>,
}

impl Promise {
    /// Promises a property with no bound.
    pub(crate) fn plain(property: Property) -> Self {
        Self { property, qualifier: Some(Qualifier::Plain) }
    }

    /// Reads one entry of a `promises` table.
    pub(crate) fn new(name: &str, value: &Value) -> Result<Self, String> {
        use Property::{ConvergesWithin, ElectsWithin, EpochsNeverRegress, OneLeaderAtATime, Recovers};
        let property = name.parse()?;
        let qualifier = match (property, value) {
            (_, Value::Bool(false)) => None,
            (OneLeaderAtATime | ElectsWithin | ConvergesWithin | Recovers, Value::String(bound)) => {
                Some(Qualifier::Within(duration::parse(bound).map_err(|error| format!("`{name}`: {error}"))?))
            }
            (ElectsWithin | ConvergesWithin, _) => {
                return Err(format!("`{name}` needs a bound with a unit, such as \"10s\""));
            }
            (_, Value::Bool(true)) => Some(Qualifier::Plain),
            (EpochsNeverRegress, Value::String(all)) if all == "all" => Some(Qualifier::All),
            (EpochsNeverRegress, _) => return Err(format!("`{name}` takes true, false or \"all\"")),
            (OneLeaderAtATime, _) => {
                return Err(format!("`{name}` takes true, false or a bound such as \"500ms\""));
            }
            (Recovers, _) => return Err(format!("`{name}` takes true, false or a bound such as \"30s\"")),
            _ => return Err(format!("`{name}` takes true or false")),
        };
        Ok(Self { property, qualifier })
    }
}

/// Reads `NAME` or `NAME=VALUE`, as `--promise` takes it.
impl FromStr for Promise {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
        Self::new(name, &value.parse().map_or_else(|_| value.into(), Value::Bool))
    }
}

/// The properties that decide a verdict.
#[derive(Clone, Debug, Default)]
pub struct Promises(BTreeMap<Property, Qualifier>);

impl Promises {
    /// Adds, changes or withdraws a promise.
    pub fn apply(&mut self, promise: Promise) {
        match promise.qualifier {
            Some(qualifier) => self.0.insert(promise.property, qualifier),
            None => self.0.remove(&promise.property),
        };
    }

    pub fn withdraw(&mut self, property: Property) {
        self.0.remove(&property);
    }

    pub fn contains(&self, property: Property) -> bool {
        self.0.contains_key(&property)
    }

    /// The bound within which the property is promised, if it has one.
    pub fn bound(&self, property: Property) -> Option<Duration> {
        match self.0.get(&property) {
            Some(Qualifier::Within(bound)) => Some(*bound),
            _ => None,
        }
    }

    /// The bound of `recovers`. By default it is the largest of `ready_within` and the other promised bounds.
    pub fn recovery_bound(&self, ready_within: Duration) -> Duration {
        let bounds = self.0.keys().filter_map(|property| self.bound(*property));
        self.bound(Property::Recovers).unwrap_or_else(|| bounds.fold(ready_within, Duration::max))
    }

    /// Whether the property is promised with `"all"`.
    pub fn covers_all(&self, property: Property) -> bool {
        self.0.get(&property) == Some(&Qualifier::All)
    }
}

impl Serialize for Promises {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(property, qualifier)| {
            let value = match qualifier {
                Qualifier::Plain => Value::Bool(true),
                Qualifier::Within(bound) => duration::exact(*bound).into(),
                Qualifier::All => "all".into(),
            };
            (property.name(), value)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn properties_keep_their_names_and_both_of_their_orders() {
        let (mut sorted, names) =
            (Property::ALL, |all: &[Property]| Vec::from_iter(all.iter().map(|one| one.name())).join(" "));
        sorted.sort();
        let first =
            "one-leader-per-epoch one-leader-at-a-time epochs-never-regress no-stale-writes no-lost-writes";
        let (liveness, last) = (
            "elects-within converges-within stable-leader election-needs-quorum",
            "recovers no-unplanned-exits",
        );
        assert_eq!(
            names(&Property::ALL),
            format!("{first} no-duplicate-writes linearizable {liveness} {last}")
        );
        assert_eq!(names(&sorted), format!("{first} {liveness} linearizable {last} no-duplicate-writes"));
    }

    #[test]
    fn each_property_has_a_meaning_of_one_line() {
        assert_eq!(Property::OneLeaderPerEpoch.meaning(), "No two nodes claim the same epoch");
        assert!(Property::ALL.iter().all(|property| property.meaning().lines().count() == 1));
    }
}

//! What can be checked, and what a system promises.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use strum::{EnumIter, EnumMessage, IntoEnumIterator, IntoStaticStr};

use super::own_check::{OwnCheck, OwnKind};
use super::{duration, text};

/// Something that can be checked.
// Reports list the properties in the order of declaration. The numbers fix the order of `Ord`, and so of the promises
// in a saved history. `dethrone list` prints each doc comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
#[repr(u8)]
pub enum Property {
    /// No two nodes claim the same epoch.
    OneLeaderPerEpoch = 0,
    /// No two nodes claim to lead at once; a bound allows an overlap of that length.
    OneLeaderAtATime = 1,
    /// No node claims a lower epoch than it has claimed before.
    EpochsNeverRegress = 2,
    /// No write is accepted in an epoch after a later epoch has taken one.
    NoStaleWrites = 3,
    /// Several nodes may lead at once, but two sides of a partition never both take writes.
    OneSideTakesWrites = 17,
    /// Every acknowledged write is there at the end.
    NoLostWrites = 4,
    /// No value is stored more often than it was written.
    NoDuplicateWrites = 12,
    /// Each read returns the latest write, as if there were a single copy of the data.
    Linearizable = 9,
    /// No two nodes run a job at the same time.
    NoOverlappingWork = 13,
    /// No job is done twice.
    WorkRunsOnce = 14,
    /// A quorum that is up and linked has a leader within a bound.
    ElectsWithin = 5,
    /// After a full heal, the nodes settle on one leader within a bound.
    ConvergesWithin = 6,
    /// A leader that keeps its links to a quorum keeps leadership.
    StableLeader = 7,
    /// A node that is cut off from every quorum does not become leader.
    ElectionNeedsQuorum = 8,
    /// A leader that has lost its quorum or its store stops claiming and working within a bound.
    StopsWithin = 15,
    /// While a quorum is up and linked, no gap between writes, or between jobs, exceeds a bound.
    WritesResumeWithin = 16,
    /// After a full heal, every member answers again, one leads, and a write succeeds.
    Recovers = 10,
    /// No process crashes by itself, or exits with no fault to explain it.
    NoUnplannedExits = 11,
    /// One of the user's own checks.
    #[strum(disabled)]
    Own(OwnCheck) = 18,
}

impl Property {
    /// Every property but the user's own checks.
    pub(crate) fn built_in() -> impl Iterator<Item = Self> + Clone {
        Self::iter()
    }

    pub(crate) fn own(kind: OwnKind, label: &str) -> Self {
        Self::Own(OwnCheck::new(kind, label))
    }

    /// The kind of the user's own check that this is, if it is one.
    pub(crate) fn own_kind(self) -> Option<OwnKind> {
        if let Self::Own(check) = self { Some(check.kind) } else { None }
    }

    /// The properties that every run promises unless it withdraws them.
    pub(crate) const DEFAULT: [Self; 2] = [Self::Recovers, Self::NoUnplannedExits];

    /// Whether a promise of this property must have a time bound.
    pub(crate) fn needs_bound(self) -> bool {
        matches!(
            self,
            Self::ElectsWithin | Self::ConvergesWithin | Self::StopsWithin | Self::WritesResumeWithin
        )
    }

    /// Whether the property has a meaning only where one node leads at a time.
    pub(crate) fn needs_one_leader(self) -> bool {
        matches!(
            self,
            Self::OneLeaderPerEpoch | Self::OneLeaderAtATime | Self::ConvergesWithin | Self::StableLeader
        )
    }

    /// Whether the check depends on a run's timing, so that a run with unreliable timing cannot violate the property.
    pub(crate) fn is_liveness(self) -> bool {
        self.needs_bound()
            || matches!(self, Self::StableLeader | Self::ElectionNeedsQuorum | Self::Recovers)
            || self.own_kind() == Some(OwnKind::Expect)
    }

    /// Whether a part of any history can prove a violation, however the run ended.
    pub(crate) fn is_safety(self) -> bool {
        !self.is_liveness() && self != Self::NoUnplannedExits
    }

    /// The name in files, flags and reports, such as `one-leader-per-epoch`.
    pub fn name(self) -> &'static str {
        if let Self::Own(check) = self { check.name } else { self.into() }
    }

    /// What the property requires, in one line.
    pub(crate) fn meaning(self) -> &'static str {
        let text = self.own_kind().map_or_else(|| self.get_documentation(), |kind| kind.get_documentation());
        text.unwrap_or_default().trim_end_matches('.')
    }
}

impl FromStr for Property {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let built_in = Self::built_in().find(|property| property.name() == name);
        built_in.or_else(|| OwnCheck::parse(name).map(Self::Own)).ok_or_else(|| {
            format!(
                "there is no property `{name}`; {}",
                text::suggest(name, Self::built_in().map(Self::name))
            )
        })
    }
}

impl Serialize for Property {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.name().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Property {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A word that makes a promise stronger or weaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Terms {
    All,
    AcrossNodes,
    UnlessPaused,
    Exactly,
}

impl Terms {
    pub fn word(self) -> &'static str {
        self.into()
    }

    fn property(self) -> Property {
        match self {
            Self::All | Self::AcrossNodes => Property::EpochsNeverRegress,
            Self::UnlessPaused => Property::NoOverlappingWork,
            Self::Exactly => Property::WorkRunsOnce,
        }
    }
}

/// What a promise adds to its property.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Qualifier {
    Plain,
    Within(Duration),
    Terms(Terms),
    /// The user's own checks are promised wherever they are written, so a withdrawal of one must be remembered.
    Withdrawn,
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
        use Property::{OneLeaderAtATime, Own, Recovers};
        let property: Property = name.parse()?;
        let takes_bound = property.needs_bound() || matches!(property, OneLeaderAtATime | Recovers);
        let terms = || Terms::iter().filter(|terms| terms.property() == property);
        let qualifier = match (property, value) {
            (Own(_), Value::Bool(false)) => Some(Qualifier::Withdrawn),
            (_, Value::Bool(false)) => None,
            (_, Value::String(bound)) if takes_bound => {
                Some(Qualifier::Within(duration::parse(bound).map_err(|error| format!("`{name}`: {error}"))?))
            }
            _ if property.needs_bound() => {
                return Err(format!("`{name}` needs a bound with a unit, such as \"10s\""));
            }
            (_, Value::Bool(true)) => Some(Qualifier::Plain),
            (OneLeaderAtATime, _) => {
                return Err(format!("`{name}` takes true, false or a bound such as \"500ms\""));
            }
            (Recovers, _) => return Err(format!("`{name}` takes true, false or a bound such as \"30s\"")),
            _ => Some(Qualifier::Terms(terms().find(|terms| value == terms.word()).ok_or_else(|| {
                let words = terms().map(|terms| format!("\"{}\"", terms.word()));
                let mut choices =
                    Vec::from_iter(["true".to_owned(), "false".to_owned()].into_iter().chain(words));
                let last = choices.pop().unwrap_or_default();
                format!("`{name}` takes {} or {last}", choices.join(", "))
            })?)),
        };
        Ok(Self { property, qualifier })
    }
}

/// Reads `NAME` or `NAME=VALUE`, as `--promise` takes it.
impl FromStr for Promise {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        // The name of an assertion is its message, which may hold an equals sign.
        let (name, value) = argument.rsplit_once('=').unwrap_or((argument, "true"));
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
        self.0.get(&property).is_some_and(|qualifier| *qualifier != Qualifier::Withdrawn)
    }

    /// Whether several nodes may rightly say that they lead at once. To promise `one-side-takes-writes` declares that.
    pub(crate) fn allow_several_primaries(&self) -> bool {
        self.contains(Property::OneSideTakesWrites)
    }

    /// Why these promises cannot be made together, if they cannot.
    pub(crate) fn contradiction(&self) -> Option<String> {
        let property =
            self.properties().find(|it| it.needs_one_leader() && self.allow_several_primaries())?;
        let (name, several) = (property.name(), Property::OneSideTakesWrites.name());
        let instead = match property {
            Property::ConvergesWithin => ". To bound the time after a heal, give `recovers` a bound",
            _ => "",
        };
        Some(format!(
            "`{name}` is about a single leader, but `{several}` says that several nodes may lead at once; set one of \
             the two to false{instead}"
        ))
    }

    /// Promises one of the user's own checks, unless it has been withdrawn.
    pub fn add_own(&mut self, check: Property) {
        self.0.entry(check).or_insert(Qualifier::Plain);
    }

    /// Every promised property.
    pub fn properties(&self) -> impl Iterator<Item = Property> + Clone {
        self.0.keys().copied().filter(|property| self.contains(*property))
    }

    /// The user's own checks, promised or withdrawn.
    pub fn own_checks(&self) -> impl Iterator<Item = Property> {
        self.0.keys().copied().filter(|property| property.own_kind().is_some())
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

    /// The word with which the property is promised, if it has one.
    pub fn terms(&self, property: Property) -> Option<Terms> {
        if let Qualifier::Terms(terms) = self.0.get(&property)? { Some(*terms) } else { None }
    }

    /// Whether a property is promised with these terms.
    pub fn has(&self, terms: Terms) -> bool {
        self.terms(terms.property()) == Some(terms)
    }
}

impl Serialize for Promises {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(property, qualifier)| {
            let value = match qualifier {
                Qualifier::Plain => Value::Bool(true),
                Qualifier::Within(bound) => duration::exact(*bound).into(),
                Qualifier::Terms(terms) => terms.word().into(),
                Qualifier::Withdrawn => Value::Bool(false),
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
        let (mut sorted, names) = (Vec::from_iter(Property::built_in()), |all: &[Property]| {
            Vec::from_iter(all.iter().map(|one| one.name())).join(" ")
        });
        sorted.sort();
        let first = "one-leader-per-epoch one-leader-at-a-time epochs-never-regress no-stale-writes";
        let (sides, lost) = ("one-side-takes-writes", "no-lost-writes");
        let (liveness, last) = (
            "elects-within converges-within stable-leader election-needs-quorum",
            "recovers no-unplanned-exits",
        );
        let (work, bounds) = ("no-overlapping-work work-runs-once", "stops-within writes-resume-within");
        assert_eq!(
            names(&Vec::from_iter(Property::built_in())),
            format!(
                "{first} {sides} {lost} no-duplicate-writes linearizable {work} {liveness} {bounds} {last}"
            )
        );
        assert_eq!(
            names(&sorted),
            format!(
                "{first} {lost} {liveness} linearizable {last} no-duplicate-writes {work} {bounds} {sides}"
            )
        );
    }

    #[test]
    fn each_property_has_a_meaning_of_one_line() {
        assert_eq!(Property::OneLeaderPerEpoch.meaning(), "No two nodes claim the same epoch");
        assert!(Property::built_in().all(|property| property.meaning().lines().count() == 1));
    }
}

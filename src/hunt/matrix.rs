//! The matrix of moments, faults and roles that a hunt works through, and how often it has tried each cell. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::moments::{Catalog, Situation};
use super::results::MatrixRow;
use super::scenario::{Blow, Move, Role, Script};
use crate::fault::FaultKind;
use crate::fault::occurrence::{Activity, Occurrence, Sighting, stable_hash};

/// What is seen in a smaller share of a situation's stays is too rare to have cells there.
const MIN_SHARE: f64 = 0.05;

#[derive(Clone, Debug)]
pub struct Cell<'c> {
    pub situation: Situation,
    pub sighting: &'c Sighting,
    pub blow: Blow,
    pub role: Role,
    /// The share of the situation's stays in which the moment came, and how often it came in those.
    pub share: f64,
    pub count: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tries {
    pub drawn: u32,
    /// How often the moment came and the fault was injected, and how often the moment did not come.
    pub hit: u32,
    pub missed: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matrix {
    pub catalog: Catalog,
    /// By the hash of each cell. They count the earlier hunts of a corpus too.
    tries: BTreeMap<u64, Tries>,
    /// The cells that this hunt has hit.
    #[serde(skip)]
    covered: BTreeSet<u64>,
}

impl Cell<'_> {
    fn key(&self) -> u64 {
        key(self.situation, self.sighting, self.blow, self.role)
    }
}

fn key(situation: Situation, sighting: &Sighting, blow: Blow, role: Role) -> u64 {
    stable_hash(&(situation, sighting, blow, role))
}

/// The faults that make sense at a moment, each with the roles that it can hit.
fn blows_and_roles(situation: Situation, sighting: &Sighting) -> impl Iterator<Item = (Blow, Role)> {
    let makers: &[Role] = match situation {
        _ if sighting.is_at_support => &[Role::Support],
        Situation::Steady | Situation::Degraded => &[Role::Leader, Role::Follower],
        Situation::Election | Situation::Restart | Situation::Rejoin => &[Role::Candidate],
    };
    Blow::iter().flat_map(move |blow| {
        let roles: &[Role] = match (&sighting.what, blow) {
            (_, Blow::Stop) => &[],
            (Occurrence::Message { .. }, Blow::Stall | Blow::Error | Blow::TornWrite) => &[],
            (Occurrence::Message { .. }, blow) if blow.hits_a_message() => &[Role::Sender],
            (Occurrence::Message { .. }, _) => &[Role::Sender, Role::Receiver],
            (_, blow) if blow.hits_a_message() => &[],
            // A thread that stayed held in an isolated node would be a stall as well.
            (Occurrence::Call { .. }, Blow::Isolate) => &[],
            (Occurrence::Log(_), Blow::Stall | Blow::Error) => &[],
            (Occurrence::Call { .. } | Occurrence::Log(_), _) => makers,
        };
        roles.iter().map(move |role| (blow, *role))
    })
}

impl Matrix {
    /// The cells of a situation, for a workload that tolerates these `kinds` of fault.
    pub fn cells<'c>(
        &'c self,
        situation: Situation,
        kinds: &'c [FaultKind],
    ) -> impl Iterator<Item = Cell<'c>> {
        let seen = self.catalog.seen_in(situation).filter(|(_, share, _)| *share >= MIN_SHARE);
        seen.flat_map(move |(sighting, share, count)| {
            let is_datagram = matches!(sighting.what, Occurrence::Message { is_datagram: true, .. });
            let is_possible = move |(blow, _): &(Blow, Role)| {
                blow.is_tolerated(Some(&sighting.what), kinds) && (is_datagram || *blow != Blow::Duplicate)
            };
            blows_and_roles(situation, sighting).filter(is_possible).map(move |(blow, role)| Cell {
                situation,
                sighting,
                blow,
                role,
                share,
                count,
            })
        })
    }

    pub fn tries(&self, cell: &Cell) -> Tries {
        self.tries.get(&cell.key()).copied().unwrap_or_default()
    }

    /// Counts the strikes of a script that is about to be played.
    pub fn count_drawn(&mut self, script: &Script) {
        for (key, _) in strikes(script) {
            let tries = self.tries.entry(key).or_default();
            tries.drawn = tries.drawn.saturating_add(1);
        }
    }

    /// Counts the strikes of a script that has been played.
    pub fn count_played(&mut self, script: &Script, activity: &Activity) {
        for (key, steps) in strikes(script).filter(|(_, steps)| steps.start < activity.hits.len()) {
            let tries = self.tries.entry(key).or_default();
            if activity.hits.get(steps).is_some_and(|hits| !hits.contains(&false)) {
                tries.hit = tries.hit.saturating_add(1);
                self.covered.insert(key);
            } else {
                tries.missed = tries.missed.saturating_add(1);
            }
        }
    }

    /// Forgets the tries of the cells that are no longer in the matrix.
    pub fn prune(&mut self, kinds: &[FaultKind]) {
        let cells = Situation::iter().flat_map(|situation| self.cells(situation, kinds));
        let keys = BTreeSet::from_iter(cells.map(|cell| cell.key()));
        self.tries.retain(|key, _| keys.contains(key));
    }

    /// A row for each moment of each situation, as `hunt.json` has it.
    pub fn rows(&self, kinds: &[FaultKind]) -> Vec<MatrixRow> {
        let cells = Situation::iter().flat_map(|situation| self.cells(situation, kinds));
        let rows = cells.map(|cell| {
            let name = BTreeSet::from([format!("{} {}", cell.blow, cell.role)]);
            let moment = self.catalog.moment(cell.sighting).label();
            let row = MatrixRow { situation: cell.situation.to_string(), moment, ..MatrixRow::default() };
            match self.covered.contains(&cell.key()) {
                true => MatrixRow { covered: name, ..row },
                false if self.tries(&cell).hit > 0 => MatrixRow { earlier: name, ..row },
                false => MatrixRow { empty: name, ..row },
            }
        });
        MatrixRow::merged(rows)
    }
}

/// The key and the steps of each strike.
fn strikes(script: &Script) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    script.strikes.iter().filter_map(|(index, situation, steps)| match &script.moves[*index] {
        Move::Strike(strike) => {
            Some((key(*situation, &strike.moment.sighting, strike.blow, strike.role), steps.clone()))
        }
        _ => None,
    })
}

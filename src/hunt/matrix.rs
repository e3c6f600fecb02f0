//! The matrix of moments, faults and roles that a hunt works through, and how often it has tried each cell. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::moments::{Catalog, Situation, situations};
use super::results::MatrixRow;
use super::scenario::{Blow, Move, Role, Strike};
use super::script::Script;
use crate::fault::FaultKind;
use crate::fault::occurrence::{Activity, Occurrence, Sighting, stable_hash};

/// What is seen in a smaller share of a situation's stays is rare there. It has cells only if it is rare in every
/// situation, and a route to it is known.
const MIN_SHARE: f64 = 0.2;

/// A longer route leaves a scenario too few moves.
const MAX_ROUTE_MOVES: usize = 7;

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
    /// By the hash of each moment in its situation, the tries of all its cells, and the fewest moves after which it has come.
    moment_tries: BTreeMap<u64, Tries>,
    routes: BTreeMap<u64, Vec<Move>>,
    /// Whether a plan can aim at the leader of a support pool.
    #[serde(skip)]
    pub has_pool_leader: bool,
    /// The cells that this hunt has hit.
    #[serde(skip)]
    covered: BTreeSet<u64>,
}

impl Cell<'_> {
    pub fn is_rare(&self) -> bool {
        self.share < MIN_SHARE
    }

    fn key(&self) -> u64 {
        key(self.situation, self.sighting, self.blow, self.role)
    }

    fn moment_key(&self) -> u64 {
        moment_key(self.situation, self.sighting)
    }
}

fn moment_key(situation: Situation, sighting: &Sighting) -> u64 {
    stable_hash(&(situation, sighting))
}

fn key(situation: Situation, sighting: &Sighting, blow: Blow, role: Role) -> u64 {
    stable_hash(&(situation, sighting, blow, role))
}

/// The faults that make sense at a moment, each with the roles that it can hit.
fn blows_and_roles(
    situation: Situation,
    sighting: &Sighting,
    has_pool_leader: bool,
) -> impl Iterator<Item = (Blow, Role)> {
    let makers: &[Role] = match situation {
        _ if sighting.is_at_support && has_pool_leader => &[Role::Leader, Role::Support],
        _ if sighting.is_at_support => &[Role::Support],
        Situation::Steady | Situation::Degraded => &[Role::Leader, Role::Follower],
        Situation::Election => &[Role::Candidate],
        Situation::Restart | Situation::Rejoin | Situation::Join => &[Role::Returning],
    };
    Blow::iter().flat_map(move |blow| {
        let roles: &[Role] = match (&sighting.what, blow) {
            // The other faults at a send or a receive are those at its message.
            (Occurrence::Call { call, .. }, Blow::Reset) if !call.is_on_a_file() => makers,
            (Occurrence::Call { call, .. }, _) if !call.is_on_a_file() => &[],
            (_, Blow::Stop | Blow::PauseMain | Blow::StallDisk | Blow::Reset) => &[],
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
        self.cells_at(situation, kinds, self.is_sought_in(situation))
    }

    /// Whether a moment that has come in this share of a situation's stays is worth aiming at there.
    fn is_sought_in(&self, situation: Situation) -> impl Fn(&Sighting, f64) -> bool {
        let everywhere = Situation::iter().flat_map(|other| self.catalog.seen_in(other));
        let common = BTreeSet::from_iter(
            everywhere.filter(|(_, share, _)| *share >= MIN_SHARE).map(|(sighting, ..)| sighting),
        );
        move |sighting, share| {
            share >= MIN_SHARE
                || !common.contains(sighting) && self.routes.contains_key(&moment_key(situation, sighting))
        }
    }

    /// The cells of those moments that `is_wanted` takes, given each with its share.
    fn cells_at<'c>(
        &'c self,
        situation: Situation,
        kinds: &'c [FaultKind],
        is_wanted: impl Fn(&Sighting, f64) -> bool,
    ) -> impl Iterator<Item = Cell<'c>> {
        let seen =
            self.catalog.seen_in(situation).filter(move |(sighting, share, _)| is_wanted(sighting, *share));
        seen.flat_map(move |(sighting, share, count)| {
            let is_datagram = matches!(sighting.what, Occurrence::Message { is_datagram: true, .. });
            let is_possible = move |(blow, _): &(Blow, Role)| {
                blow.is_tolerated(Some(&sighting.what), kinds) && (is_datagram || *blow != Blow::Duplicate)
            };
            blows_and_roles(situation, sighting, self.has_pool_leader)
                .filter(is_possible)
                .map(move |(blow, role)| Cell { situation, sighting, blow, role, share, count })
        })
    }

    pub fn tries(&self, cell: &Cell) -> Tries {
        self.tries.get(&cell.key()).copied().unwrap_or_default()
    }

    pub fn moment_tries(&self, cell: &Cell) -> Tries {
        self.moment_tries.get(&cell.moment_key()).copied().unwrap_or_default()
    }

    pub fn route(&self, cell: &Cell) -> Option<&[Move]> {
        self.routes.get(&cell.moment_key()).map(Vec::as_slice)
    }

    /// Counts the strikes of a script that is about to be played.
    pub fn count_drawn(&mut self, script: &Script) {
        cells_of(script).for_each(|(cell, ..)| self.count(&cell, |tries| &mut tries.drawn));
    }

    /// Counts the strikes of a script that has been played, and learns how it reached each moment.
    pub fn count_played(&mut self, script: &Script, activity: &Activity) {
        for (cell, strike, steps) in cells_of(script).filter(|(.., steps)| steps.start < activity.hits.len())
        {
            if activity.hits.get(steps).is_some_and(|hits| !hits.contains(&false)) {
                self.count(&cell, |tries| &mut tries.hit);
                self.covered.insert(cell.key());
            } else if strike.returning_end.is_none() {
                // A strike that asks for more than its moment may miss though that came.
                self.count(&cell, |tries| &mut tries.missed);
            }
        }
        // A strike can take the place of a wait, or of another strike's wait for its moment.
        let waits = situations(&script.steps).into_iter().zip(&activity.spans).zip(&script.steps).enumerate();
        for (index, ((situation, seen), _)) in waits.filter(|(_, (_, step))| step.waits()) {
            let route = script.moves_before(index);
            for (sighting, _) in seen.iter().filter(|_| route.len() <= MAX_ROUTE_MOVES) {
                let known =
                    self.routes.entry(moment_key(situation, sighting)).or_insert_with(|| route.to_vec());
                if route.len() <= known.len() {
                    *known = route.to_vec();
                }
            }
        }
    }

    fn count(&mut self, cell: &Cell, field: fn(&mut Tries) -> &mut u32) {
        for tries in [
            self.tries.entry(cell.key()).or_default(),
            self.moment_tries.entry(cell.moment_key()).or_default(),
        ] {
            *field(tries) = field(tries).saturating_add(1);
        }
    }

    /// Forgets what it knows of the moments that are no longer in the catalog.
    pub fn prune(&mut self) {
        let (mut cells, mut moments) = (BTreeSet::new(), BTreeSet::new());
        for situation in Situation::iter() {
            for (sighting, ..) in self.catalog.seen_in(situation) {
                moments.insert(moment_key(situation, sighting));
                cells.extend(
                    blows_and_roles(situation, sighting, self.has_pool_leader)
                        .map(|(blow, role)| key(situation, sighting, blow, role)),
                );
            }
        }
        self.tries.retain(|key, _| cells.contains(key));
        self.moment_tries.retain(|key, _| moments.contains(key));
        self.routes.retain(|key, _| moments.contains(key));
    }

    /// A row for each moment of each situation, as `hunt.json` has it. A cell that was hit is listed even if its moment
    /// has since turned out to be too rare to aim at.
    pub fn rows(&self, kinds: &[FaultKind]) -> Vec<MatrixRow> {
        let cells = Situation::iter().flat_map(|situation| {
            let is_sought = self.is_sought_in(situation);
            let all = self.cells_at(situation, kinds, |_, _| true);
            all.filter(move |cell| is_sought(cell.sighting, cell.share) || self.tries(cell).hit > 0)
        });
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

/// Each strike, with its cell and its steps.
fn cells_of(script: &Script) -> impl Iterator<Item = (Cell<'_>, &Strike, Range<usize>)> {
    script.strikes.iter().filter_map(|(index, situation, steps)| {
        let Move::Strike(strike @ Strike { moment, blow, role, .. }) = &script.moves[*index] else {
            return None;
        };
        let cell = Cell {
            situation: *situation,
            sighting: &moment.sighting,
            blow: *blow,
            role: *role,
            share: 1.0,
            count: 1,
        };
        Some((cell, strike, steps.clone()))
    })
}

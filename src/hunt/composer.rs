//! Composes scenarios: an opening that leads to a situation, a strike from the least tried cells of the matrix, and a sequel
//! in which its harm can show. Further strikes in the sequel make the pairs and triples. Pure.

use std::collections::BTreeSet;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use super::matrix::{Cell, Matrix};
use super::moments::Situation;
use super::scenario::{Blow, Move, Noise, Role, Strike, Whom};
use super::script::Script;
use crate::fault::call::{Syscall, When};
use crate::fault::clock::{ClockFault, Offset};
use crate::fault::occurrence::Occurrence;
use crate::fault::{FaultKind, Length};

const MAX_MOVES: usize = 16;

/// The latest occurrence of a moment that is aimed at.
const MAX_NTH: u32 = 6;

/// What the composer must know of the cluster.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub kinds: &'a [FaultKind],
    /// Whether a majority elects, and whether that may lack more than one node.
    pub has_majority: bool,
    pub is_large: bool,
    pub has_support: bool,
    pub has_writes: bool,
    pub can_trap_calls: bool,
}

pub struct Composer<'a> {
    pub random: &'a mut ChaCha8Rng,
    pub matrix: &'a Matrix,
    pub setting: Setting<'a>,
}

impl<'a> Composer<'a> {
    pub fn fresh(&mut self) -> Option<Script> {
        use Situation::{Degraded, Election, Join, Rejoin, Restart, Steady};
        // Where a majority decides, a harm shows best if the cluster has no node to spare.
        let (steady, degraded) = match self.setting.has_majority {
            true => (2, 6),
            false => (7, if self.matrix.has_pool_leader { 5 } else { 1 }),
        };
        let joins = 3 * u32::from(self.setting.kinds.contains(&FaultKind::Membership));
        let situation = self.weighted(&[
            (Steady, steady),
            (Degraded, degraded),
            (Election, 8),
            (Restart, 2),
            (Rejoin, 2),
            (Join, joins),
        ])?;
        let cell = self.cell(situation, true)?;
        // A moment that seldom comes is sought where it has come before.
        let route =
            self.matrix.route(&cell).filter(|_| self.random.random_bool((1.0 - cell.share).clamp(0.0, 0.9)));
        let opening = route.map(<[Move]>::to_vec).or_else(|| self.opening(situation))?;
        let script = Script::of(&opening)?;
        let (script, more) = (self.strike_at(script, &cell)?, self.weighted(&[(0, 6), (1, 3), (2, 1)])?);
        self.go_on(script, more)
    }

    /// Keeps the beginning of a scenario, and changes one strike or all that follows.
    pub fn vary(&mut self, moves: &[Move]) -> Option<Script> {
        let index = self.random.random_range(0..moves.len().max(1));
        let (before, rest) = moves.split_at(index);
        match rest.split_first()? {
            (Move::Strike(_), after) if self.random.random() => {
                let script = self.strike(Script::of(before)?)?;
                after.iter().try_fold(script, |script, next| script.with(next.clone()))
            }
            _ => {
                let more = self.random.random_range(0..=2);
                self.go_on(Script::of(&moves[..=index])?, more)
            }
        }
    }

    fn opening(&mut self, situation: Situation) -> Option<Vec<Move>> {
        let (leader, followers) = (self.leader(), self.followers());
        let support = u32::from(self.setting.has_support);
        let (back, absent) = (Move::Return { only_oldest: false }, Move::Wait(self.pick(&[0.3, 1.0, 2.0])));
        let mut moves = match situation {
            Situation::Steady => Vec::new(),
            Situation::Degraded => {
                let pool_leader = (Whom::SupportLeader, 3 * u32::from(self.matrix.has_pool_leader));
                let whom = self.weighted(&[(followers, 1), pool_leader])?;
                vec![self.lose(whom)?]
            }
            Situation::Election => match self.weighted(&[(0, 6), (1, 2), (2, 3), (3, 1)])? {
                0 => vec![self.lose(leader)?],
                1 => vec![Move::Lose(leader, self.killing()?), back],
                // One of the nodes that elect is behind.
                2 => {
                    let mut moves = vec![self.lose(followers)?, absent, self.lose(leader)?];
                    moves.extend(self.favour(Whom::LongestAbsent).filter(|_| self.random.random()));
                    moves.push(Move::Return { only_oldest: true });
                    moves
                }
                _ => vec![Move::Lose(Whom::Candidates, self.killing()?), back],
            },
            // A new member is sent a snapshot, if the log has been compacted.
            Situation::Join => {
                let burst = self.setting.has_writes.then_some(Move::Load(Whom::Leader, 8.0));
                return Some(burst.into_iter().chain([Move::Wait(2.0), Move::Replace]).collect());
            }
            Situation::Restart | Situation::Rejoin => {
                let pool_leader = (Whom::SupportLeader, 2 * u32::from(self.matrix.has_pool_leader));
                let whom =
                    self.weighted(&[(leader, 2), (followers, 2), (Whom::Support, 2 * support), pool_leader])?;
                let blow = match situation {
                    Situation::Restart => self.killing()?,
                    _ => self.blow(&[(Blow::Isolate, 4), (Blow::Pause, 2), (Blow::StallDisk, 1)])?,
                };
                vec![Move::Lose(whom, blow), if whom == leader { Move::Progress } else { absent }, back]
            }
        };
        if let Some(skew) = self.skew().filter(|_| self.random.random_ratio(1, 8)) {
            match self.random.random_range(0..moves.len().max(1)) {
                // Only a cluster that has been calm shows what a clock does by itself.
                0 if self.random.random() => {
                    drop(moves.splice(..0, [Move::Wait(3.0), skew, Move::Wait(1.5)]))
                }
                index => moves.insert(index, skew),
            }
        }
        if self.setting.has_writes {
            // A burst leaves entries uncommitted, and makes the log grow to where it is compacted.
            let loads = [(None, 12), (Some((Whom::Candidates, 5.0)), 3), (Some((Whom::Followers, 0.0)), 1)];
            moves.splice(..0, self.weighted(&loads)?.map(|(whom, rate)| Move::Load(whom, rate)));
            if self.random.random_ratio(1, 10) {
                moves.insert(moves.len().saturating_sub(1), Move::Load(Whom::Candidates, 0.0));
            }
        }
        // TCP would hide a loss or a disorder, behind a stall of its own.
        let datagrams = u32::from(self.matrix.catalog.has_datagrams());
        let delay = Noise::Delay(self.pick(&[0.02, 0.06]));
        let noises = [
            (None, 10),
            (Some(delay), 2),
            (Some(Noise::Loss), 2 * datagrams),
            (Some(Noise::Disorder), datagrams),
        ];
        let noise = self.weighted(&noises)?.filter(|_| self.setting.kinds.contains(&FaultKind::Network));
        moves.splice(..0, noise.map(Move::Noise));
        Some(moves)
    }

    /// Adds moves until the harm has had its chance to show, with `strikes` more strikes among them.
    fn go_on(&mut self, mut script: Script, mut strikes: u32) -> Option<Script> {
        while script.moves.len() < MAX_MOVES {
            let is_turn =
                matches!(script.moves.last(), Some(Move::Lose(..) | Move::Swap(_) | Move::Return { .. }));
            if strikes > 0 && self.random.random_ratio(if is_turn { 6 } else { 1 }, 8) {
                strikes -= 1;
                script = self.strike(script.clone()).unwrap_or(script);
                continue;
            }
            let has_settled = script.moves.last() == Some(&Move::Progress);
            if has_settled
                && strikes == 0
                && self.random.random_ratio(if script.intercepts() { 2 } else { 3 }, 4)
            {
                return Some(script);
            }
            let next = self.sequel(&script)?;
            script =
                next.into_iter().fold(script, |script, next| script.clone().with(next).unwrap_or(script));
        }
        script.with(Move::Progress)
    }

    /// The moves that may follow the script's last.
    ///
    /// A node that may have forgotten something is made to decide. Around a node or a message that is held up, the rest
    /// of the cluster is made to move on, so that it comes back out of date.
    fn sequel(&mut self, script: &Script) -> Option<Vec<Move>> {
        use Move::{Deliver, Progress, Swap, Wait};
        let Setting { has_majority, has_support, has_writes, kinds, .. } = self.setting;
        let swaps = u32::from(has_majority && kinds.contains(&FaultKind::Network));
        let (away, held) = (u32::from(script.absences() > 0), u32::from(script.intercepts()));
        let (end, leader) = (self.pick(&[Whom::Victim, Whom::Peer]), self.leader());
        // The store is lost only on purpose, and any other peer of it may be the leader.
        let (lose_end, mut lose_leader) =
            (self.lose(if has_support { leader } else { end })?, self.lose(leader)?);
        // What has deposed one leader is often tried on its successor too.
        let earlier = script.moves.iter().rfind(|it| matches!(it, Move::Lose(Whom::Leader, _)));
        lose_leader = earlier.filter(|_| self.random.random()).cloned().unwrap_or(lose_leader);
        let everyone = if has_support { Whom::Support } else { Whom::Candidates };
        let lose_all = self.killing().map_or(Progress, |blow| Move::Lose(everyone, blow));
        let pause = |whom| Move::Lose(whom, Blow::Pause);
        let pauses = u32::from(kinds.contains(&FaultKind::Pause));
        let long_wait = Wait(self.pick(&[1.5, 3.0]));
        let (back, first_back) = (Move::Return { only_oldest: false }, Move::Return { only_oldest: true });
        let wait = Wait(self.pick(&[0.1, 0.4, 1.0]));
        // Fresh writes would soon cover up what a late message has done.
        let rate = |rate| Move::Load(Whom::Candidates, rate);
        let quietly = vec![rate(0.0), Wait(0.2), Deliver, Wait(0.4), rate(1.0)];
        let is_swap = |index| matches!(script.moves.iter().rev().nth(index), Some(Swap(_)));
        let choices = match script.moves.last()? {
            Move::Strike(strike @ Strike { blow: Blow::Hold, blocks: true, .. }) => {
                let receiver = if strike.role == Role::Receiver { Whom::Victim } else { Whom::Peer };
                vec![
                    (vec![back.clone(), Progress], 3),
                    (
                        vec![Wait(0.1), back.clone(), pause(receiver), Progress, back, Wait(0.2), Deliver],
                        3 * pauses,
                    ),
                    (vec![Swap(end)], swaps),
                ]
            }
            Move::Strike(Strike { blow: Blow::Hold, .. }) => {
                vec![
                    (vec![Swap(end)], 10 * swaps),
                    (vec![lose_end], 3),
                    (vec![Progress], 3 - 2 * swaps),
                    (vec![wait], 2),
                ]
            }
            Move::Strike(Strike { blow, .. }) if blow.hits_a_message() || *blow == Blow::Reset => vec![
                (vec![Swap(end)], 2 * swaps),
                (vec![wait.clone(), Swap(end)], 3 * swaps),
                (vec![wait.clone(), lose_end], 2),
                (vec![Progress], 2),
                (vec![wait], 2),
            ],
            Move::Strike(Strike { blow: Blow::Pause | Blow::Isolate | Blow::Stall, .. }) => vec![
                (vec![first_back, Progress], if script.absences() > 1 { 5 } else { 0 }),
                (vec![Progress], if script.absences() > 1 { 2 - swaps } else { 5 }),
                (vec![Swap(Whom::Victim)], swaps),
                (vec![wait, back.clone()], 1),
                // A stall of a node that does not lead shows nothing until it has outlasted a lease.
                (vec![long_wait, back, Wait(1.0)], 3 - 2 * swaps),
            ],
            Move::Strike(_) => vec![
                (vec![Swap(Whom::Victim)], 14 * swaps),
                (vec![Swap(Whom::Peer)], 2 * swaps),
                (vec![back.clone()], 4),
                (vec![Progress], 2),
                (vec![lose_all, back], 1),
            ],
            Move::Lose(Whom::Candidates | Whom::Support, _) => vec![(vec![back], 1)],
            // The candidates go on without a store's leader, so only time lets a lease run out.
            Move::Lose(Whom::SupportLeader, _) => vec![
                (vec![long_wait.clone(), back.clone(), Wait(1.0)], 2),
                (vec![lose_leader.clone(), long_wait, back, Wait(1.0)], 1),
                (vec![lose_leader], 1),
            ],
            Move::Lose(Whom::Absent, _) if is_swap(1) => vec![(vec![Progress], 1)],
            Move::Lose(..) if script.absences() > 1 => {
                vec![
                    (vec![first_back.clone()], 4),
                    (vec![long_wait, first_back], 2 - swaps),
                    (vec![back], 1),
                    (vec![Progress], 4 - 4 * swaps),
                ]
            }
            // Nodes that are only cut off notice that, and give up what they were doing.
            Swap(_) => {
                let favour = self.favour(end).filter(|_| !script.intercepts());
                let choices =
                    [(vec![Progress], 8), (vec![pause(Whom::Absent)], 2 * pauses), (vec![Deliver], held)];
                choices.into_iter().chain(favour.map(|favour| (vec![favour], 1))).collect()
            }
            Move::Favour(..) => vec![(vec![Progress], 1)],
            Move::Lose(..) => vec![(vec![Progress], 6), (vec![back], 1), (vec![Deliver], held)],
            Move::Return { .. } | Move::Replace => {
                vec![(vec![Progress], 4), (vec![Deliver], 3 * held), (vec![wait], 1), (vec![lose_leader], 1)]
            }
            Deliver => {
                vec![
                    (vec![Swap(end)], 3 * swaps),
                    (vec![lose_leader], 1),
                    (vec![wait], 2),
                    (vec![Progress], 3),
                ]
            }
            Progress | Wait(_) | Move::Load(..) | Move::Noise(_) | Move::Skew(..) => vec![
                (vec![back], 3 * away),
                (vec![Deliver], 4 * held),
                (quietly, 3 * held * u32::from(has_writes)),
                (vec![Swap(end)], 2 * swaps),
                (vec![lose_leader], 2),
                (vec![Progress], 2 * u32::from(script.moves.last() != Some(&Progress))),
            ],
        };
        self.weighted(&choices)
    }

    fn skew(&mut self) -> Option<Move> {
        let support = u32::from(self.setting.has_support);
        let whom = self.weighted(&[
            (Whom::Leader, 2),
            (Whom::Follower, 2),
            (Whom::Followers, 1),
            (Whom::Support, 2 * support),
        ])?;
        let step =
            |is_back| ClockFault::StepClock { by: Offset { is_back, length: Length::Failovers(100.0) } };
        let drift = |rate| ClockFault::DriftClock { rate };
        let skews = [(step(false), 2), (step(true), 2), (drift(0.02), 1), (drift(10.0), 1)];
        let mut skews = Vec::from(skews.map(|(fault, weight)| (Move::Skew(whom, fault), weight)));
        skews.retain(|(skew, _)| skew.is_tolerated(self.setting.kinds));
        self.weighted(&skews)
    }

    /// Lets only these nodes campaign, if the class of message that is drawn is the one that asks for votes.
    fn favour(&mut self, whom: Whom) -> Option<Move> {
        let catalog = &self.matrix.catalog;
        let messages = catalog.election_messages();
        let (sighting, _) = messages.choose_weighted(self.random, |(_, share)| share.powi(2)).ok()?;
        let is_possible = self.setting.has_majority && self.setting.kinds.contains(&FaultKind::Network);
        is_possible.then(|| Move::Favour(whom, catalog.moment(sighting)))
    }

    fn strike(&mut self, script: Script) -> Option<Script> {
        let cell = self.cell(script.situation(), false)?;
        self.strike_at(script, &cell)
    }

    /// Chooses a cell of a situation. The less often one has been tried, the likelier it is.
    fn cell(&mut self, situation: Situation, takes_route: bool) -> Option<Cell<'a>> {
        let (matrix, setting) = (self.matrix, self.setting);
        let sort = |cell: &Cell| match cell.sighting.what {
            Occurrence::Message { .. } => (0, 13),
            // A node that has come back is making its connections.
            Occurrence::Call { .. } if cell.blow == Blow::Reset => {
                (3, u32::from(setting.can_trap_calls) * if cell.role == Role::Returning { 12 } else { 1 })
            }
            Occurrence::Call { .. } => (1, 6 * u32::from(setting.can_trap_calls)),
            Occurrence::Log(_) => (2, 1),
        };
        let mut cells = Vec::from_iter(matrix.cells(situation, setting.kinds));
        // Each sort of moment has its share, however many classes it has.
        let chosen = self.weighted(&Vec::from_iter(BTreeSet::from_iter(cells.iter().map(sort))))?;
        cells.retain(|cell| sort(cell).0 == chosen);
        let routine = matrix.catalog.routine();
        let weight = |cell: &Cell| {
            let (tries, of_moment) = (matrix.tries(cell), matrix.moment_tries(cell));
            // The code that runs only now and then has had the least testing.
            let novelty = if routine.contains(cell.sighting) { 1.0 } else { 2.5 };
            // A route reaches a moment more often than a usual opening does.
            let expected = if takes_route { cell.share.sqrt().max(0.6) } else { cell.share };
            let (hit, missed) = (f64::from(of_moment.hit), f64::from(of_moment.missed));
            let chance = (hit + 2.0 * expected) / (hit + missed + 2.0);
            promise(cell) * novelty * chance.powi(2) / (f64::from(tries.drawn) + 1.0).sqrt()
        };
        cells.choose_weighted(self.random, weight).ok().cloned()
    }

    fn strike_at(&mut self, script: Script, cell: &Cell) -> Option<Script> {
        let is_message = matches!(cell.sighting.what, Occurrence::Message { .. });
        // Only the first few calls on a connection differ from the rest.
        let last = cell.count.clamp(1, if cell.blow == Blow::Reset { 2 } else { MAX_NTH });
        let nth = self.weighted(&Vec::from_iter((1..=last).map(|nth| (nth, 12 / nth))))?;
        let is_sync = matches!(cell.sighting.what, Occurrence::Call { call: Syscall::Sync, .. });
        // A call that seldom comes is often one of a compaction, which takes many writes.
        let is_due_to_load = cell.is_rare() && !is_message && self.setting.has_writes;
        let script = if is_due_to_load { script.with(Move::Load(Whom::Candidates, 8.0))? } else { script };
        // Most messages of a class pass between nodes that are up to date.
        let aims = u32::from(is_message && script.has_returned() && !cell.sighting.is_at_support);
        let ends = [(None, 5), (Some(Role::Receiver), 2 * aims), (Some(Role::Sender), aims)];
        script.with(Move::Strike(Strike {
            returning_end: self.weighted(&ends)?,
            moment: self.matrix.catalog.moment(cell.sighting),
            blow: cell.blow,
            role: cell.role,
            nth,
            is_repeated: self.random.random_ratio(1, if is_message { 2 } else { 4 }),
            lingers: self.random.random_ratio(2, 3),
            blocks: self.random.random_ratio(1, 4),
            when: if is_sync && self.random.random_ratio(1, 4) { When::After } else { When::Before },
            within: if cell.is_rare() { 5.0 } else { 2.0 },
            delay: self.pick(&[0.1, 0.25, 0.5, 0.9]),
        }))
    }

    fn leader(&mut self) -> Whom {
        if self.setting.is_large && self.random.random_ratio(2, 3) { Whom::LeadersSide } else { Whom::Leader }
    }

    fn followers(&self) -> Whom {
        if self.setting.is_large { Whom::SpareFollowers } else { Whom::Follower }
    }

    fn lose(&mut self, whom: Whom) -> Option<Move> {
        let blows = [
            (Blow::Isolate, 8),
            (Blow::Crash, 6),
            (Blow::Pause, 3),
            (Blow::PauseMain, 1),
            (Blow::PowerLoss, 2),
            (Blow::Stop, 1),
            (Blow::StallDisk, if whom == Whom::SupportLeader { 8 } else { 1 }),
        ];
        Some(Move::Lose(whom, self.blow(&blows)?))
    }

    fn killing(&mut self) -> Option<Blow> {
        self.blow(&[(Blow::Crash, 3), (Blow::PowerLoss, 3), (Blow::Stop, 1)])
    }

    /// One of the blows that the workload tolerates.
    fn blow(&mut self, choices: &[(Blow, u32)]) -> Option<Blow> {
        let is_tolerated = |(blow, _): &&(Blow, u32)| blow.is_tolerated(None, self.setting.kinds);
        let tolerated = Vec::from_iter(choices.iter().filter(is_tolerated).copied());
        self.weighted(&tolerated)
    }

    fn weighted<T: Clone>(&mut self, choices: &[(T, u32)]) -> Option<T> {
        choices.choose_weighted(self.random, |(_, weight)| *weight).ok().map(|(choice, _)| choice.clone())
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.random).expect("there is a choice").clone()
    }
}

/// How likely a cell's fault is to matter at its sort of moment. A sync matters to a power loss, for example, and a write
/// or a rename to any crash. A node that has sent a message has promised something, and one that is sent it has not.
fn promise(cell: &Cell) -> f64 {
    match (&cell.sighting.what, cell.blow) {
        (Occurrence::Call { call: Syscall::Sync, .. }, Blow::PowerLoss) => 12.0,
        (Occurrence::Call { call: Syscall::Write | Syscall::Rename, .. }, Blow::Crash) => 4.0,
        (Occurrence::Call { call: Syscall::Rename, .. }, Blow::PowerLoss) => 4.0,
        (Occurrence::Call { .. }, Blow::TornWrite | Blow::Error | Blow::Stall) => 3.0,
        (Occurrence::Call { .. }, Blow::Pause) => 0.3,
        (_, Blow::Hold) => 10.0,
        (_, Blow::Drop | Blow::Duplicate) => 5.0,
        (_, Blow::Delay) => 3.0,
        (_, Blow::PowerLoss) if cell.role == Role::Sender => 2.0,
        (_, Blow::Pause) if cell.sighting.is_at_support && cell.role == Role::Receiver => 3.0,
        _ => 1.0,
    }
}

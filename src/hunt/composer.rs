//! Composes scenarios: an opening that leads to a situation, a strike from the least tried cells of the matrix, and a sequel
//! in which its harm can show. Further strikes in the sequel make the pairs and triples. Pure.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use super::matrix::{Cell, Matrix};
use super::moments::Situation;
use super::scenario::{Blow, Move, Script, Strike, Whom};
use crate::fault::FaultKind;
use crate::fault::call::{Syscall, When};
use crate::fault::occurrence::Occurrence;

const MAX_MOVES: usize = 14;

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

impl Composer<'_> {
    pub fn fresh(&mut self) -> Option<Script> {
        use Situation::{Degraded, Election, Rejoin, Restart, Steady};
        let degraded = if self.setting.has_majority { 5 } else { 1 };
        let situation =
            self.weighted(&[(Steady, 3), (Degraded, degraded), (Election, 8), (Restart, 2), (Rejoin, 2)])?;
        let script = Script::of(&self.opening(situation)?)?;
        let (script, more) = (self.strike(script)?, self.weighted(&[(0, 5), (1, 3), (2, 2)])?);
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
            Situation::Degraded => vec![self.lose(followers)?],
            Situation::Election => match self.weighted(&[(0, 6), (1, 2), (2, 3), (3, 1)])? {
                0 => vec![self.lose(leader)?],
                1 => vec![Move::Lose(leader, self.killing()?), back],
                // One of the nodes that elect is behind.
                2 => vec![
                    self.lose(followers)?,
                    absent,
                    self.lose(leader)?,
                    Move::Return { only_oldest: true },
                ],
                _ => vec![Move::Lose(Whom::Candidates, self.killing()?), back],
            },
            Situation::Restart | Situation::Rejoin => {
                let whom = self.weighted(&[(leader, 2), (followers, 2), (Whom::Support, 2 * support)])?;
                let blow = match situation {
                    Situation::Restart => self.killing()?,
                    _ => self.blow(&[(Blow::Isolate, 2), (Blow::Pause, 1)])?,
                };
                vec![Move::Lose(whom, blow), if whom == leader { Move::Progress } else { absent }, back]
            }
        };
        if self.setting.has_writes {
            // A burst leaves entries uncommitted, and makes the log grow to where it is compacted.
            let loads = [(None, 12), (Some((Whom::Candidates, 5.0)), 3), (Some((Whom::Followers, 0.0)), 1)];
            moves.splice(..0, self.weighted(&loads)?.map(|(whom, rate)| Move::Load(whom, rate)));
            if self.random.random_ratio(1, 10) {
                moves.insert(moves.len().saturating_sub(1), Move::Load(Whom::Candidates, 0.0));
            }
        }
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
                && self.random.random_ratio(if script.intercepts() { 1 } else { 2 }, 3)
            {
                return Some(script);
            }
            let next = self.sequel(&script)?;
            script = script.clone().with(next).unwrap_or(script);
        }
        script.with(Move::Progress)
    }

    /// A move that may follow the script's last.
    fn sequel(&mut self, script: &Script) -> Option<Move> {
        let Setting { has_majority, kinds, .. } = self.setting;
        let swaps = u32::from(has_majority && kinds.contains(&FaultKind::Network));
        let (away, held) = (u32::from(script.absences() > 0), u32::from(script.intercepts()));
        let end = self.pick(&[Whom::Victim, Whom::Peer]);
        let (leader, everyone) =
            (self.leader(), if self.setting.has_support { Whom::Support } else { Whom::Candidates });
        let (lose_end, lose_leader) = (self.lose(end)?, self.lose(leader)?);
        let lose_all = self.killing().map_or(Move::Progress, |blow| Move::Lose(everyone, blow));
        let (back, first_back) = (Move::Return { only_oldest: false }, Move::Return { only_oldest: true });
        let wait = Move::Wait(self.pick(&[0.1, 0.4, 1.0]));
        let (progress, deliver) = (Move::Progress, Move::Deliver);
        let choices = match script.moves.last()? {
            Move::Strike(strike) if strike.blow.hits_a_message() => {
                vec![(Move::Swap(end), 3 * swaps), (lose_end, 3), (lose_leader, 1), (progress, 2), (wait, 4)]
            }
            Move::Strike(_) => vec![
                (Move::Swap(Whom::Victim), 10 * swaps),
                (Move::Swap(Whom::Peer), 2 * swaps),
                (progress, 4),
                (back, 4),
                (lose_all, 1),
                (wait, 2),
            ],
            Move::Lose(Whom::Candidates | Whom::Support, _) => {
                vec![(back, 2), (Move::Swap(Whom::Victim), swaps)]
            }
            Move::Lose(..) if script.absences() > 1 => {
                vec![(first_back, 4), (back, 2), (progress, 4 - 4 * swaps)]
            }
            Move::Lose(..) | Move::Swap(_) => vec![(progress, 6), (back, 1), (deliver, held)],
            Move::Return { .. } => vec![(progress, 4), (deliver, 3 * held), (wait, 1), (lose_leader, 1)],
            Move::Deliver => vec![(Move::Swap(end), 4 * swaps), (lose_leader, 1), (wait, 2), (progress, 2)],
            Move::Progress | Move::Wait(_) | Move::Load(..) => vec![
                (back, 3 * away),
                (deliver, 6 * held),
                (Move::Swap(end), 3 * swaps),
                (lose_end, 1),
                (lose_leader, 2),
                (progress, 2 * u32::from(script.moves.last() != Some(&Move::Progress))),
            ],
        };
        self.weighted(&choices)
    }

    /// Adds a strike in the script's situation. The less often a cell has been tried, the likelier it is.
    fn strike(&mut self, script: Script) -> Option<Script> {
        let (matrix, setting) = (self.matrix, self.setting);
        let sort = |cell: &Cell| match cell.sighting.what {
            Occurrence::Message { .. } => (0, 12),
            Occurrence::Call { .. } => (1, 7 * u32::from(setting.can_trap_calls)),
            Occurrence::Log(_) => (2, 1),
        };
        let mut cells = Vec::from_iter(matrix.cells(script.situation(), setting.kinds));
        // Each sort of moment has its share, however many classes it has.
        let mut sorts = Vec::from_iter(cells.iter().map(sort));
        sorts.sort_unstable();
        sorts.dedup();
        let chosen = self.weighted(&sorts)?;
        cells.retain(|cell| sort(cell).0 == chosen);
        let weight = |cell: &Cell| {
            let tries = matrix.tries(cell);
            // A message has fewer faults of its own than its two ends have together.
            let kind = if cell.blow.hits_a_message() { 2.0 } else { 1.0 };
            kind * cell.share.sqrt()
                / f64::from(tries.drawn.saturating_add(tries.missed).saturating_add(1)).powi(2)
        };
        let cell = cells.choose_weighted(self.random, weight).ok()?;
        let is_message = matches!(cell.sighting.what, Occurrence::Message { .. });
        let nth =
            self.weighted(&Vec::from_iter((1..=cell.count.clamp(1, MAX_NTH)).map(|nth| (nth, 12 / nth))))?;
        let is_sync = matches!(cell.sighting.what, Occurrence::Call { call: Syscall::Sync, .. });
        script.with(Move::Strike(Strike {
            moment: matrix.catalog.moment(cell.sighting),
            blow: cell.blow,
            role: cell.role,
            nth,
            is_repeated: self.random.random_ratio(1, if is_message { 2 } else { 4 }),
            lingers: self.random.random(),
            when: if is_sync && self.random.random_ratio(1, 4) { When::After } else { When::Before },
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
        let blows =
            [(Blow::Isolate, 8), (Blow::Crash, 6), (Blow::Pause, 3), (Blow::PowerLoss, 2), (Blow::Stop, 1)];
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

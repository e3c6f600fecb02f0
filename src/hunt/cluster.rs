//! One running cluster of a hunt: the rounds that it has been given, and which it can still take. Pure.

use std::collections::BTreeSet;
use std::time::Duration;

use super::candidate::CandidatePlan;
use crate::fault::{Device, FaultKind};

/// A cluster plays rounds for a multiple of the time that it took to start. The search learns from it only at its end, so
/// the multiple is low early in a hunt.
const MIN_LIFE_IN_START_UPS: u32 = 6;
const MAX_LIFE_IN_START_UPS: u32 = 30;

/// This bounds the history, and the number of rounds among which the cause of a find is sought.
const MAX_ROUNDS: usize = 40;

pub struct Cluster {
    /// In the order of the run's plan. There is at least one.
    pub rounds: Vec<CandidatePlan>,
    pub speed: f64,
    pub devices: BTreeSet<Device>,
    /// How long the hunt had run when the cluster was started.
    pub born: Duration,
    /// How many failovers it had at its last check.
    pub failovers: usize,
    /// How many more clusters its only round may get, if this one shows nothing of the system.
    pub retries_left: usize,
}

impl Cluster {
    /// How much of its life has passed by the hunt's time `now`. At 1 it takes no more rounds.
    pub fn age(&self, now: Duration, start_up: Duration) -> f64 {
        if self.rounds.len() >= MAX_ROUNDS || self.rounds.iter().any(changes_members) {
            return 1.0;
        }
        let life = (self.born * 3).clamp(start_up * MIN_LIFE_IN_START_UPS, start_up * MAX_LIFE_IN_START_UPS);
        now.saturating_sub(self.born + start_up).div_duration_f64(life)
    }

    /// Whether its nodes have the devices that a round needs. A required round must have no others, since it shows that the
    /// system works as it is deployed. Fast nodes always have clocks.
    pub fn suits(&self, round: &CandidatePlan) -> bool {
        let mut needed = round.devices();
        needed.extend((self.speed > 1.0).then_some(Device::Clock));
        if round.round.is_some() { needed == self.devices } else { needed.is_subset(&self.devices) }
    }
}

/// Whether a round may leave the cluster with other members, programs or addresses, so that no later round would be a fair test.
/// A scenario only puts back the member that it has removed.
pub fn changes_members(round: &CandidatePlan) -> bool {
    use FaultKind::{AddressChange, Command, Corruption, Membership, Upgrade, Wipe};
    round.moves.is_empty()
        && round
            .kinds()
            .iter()
            .any(|kind| matches!(kind, Command | Wipe | Corruption | Membership | Upgrade | AddressChange))
}

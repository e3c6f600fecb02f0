//! The seeded order of a plan's rounds. Pure.

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::plan::{Plan, Round};

/// What randomness is for. Each purpose has its own stream, so that one's draws never shift another's.
#[derive(Clone, Copy)]
pub enum Purpose {
    Rounds,
    Targets,
}

pub fn random(seed: u64, purpose: Purpose) -> ChaCha8Rng {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    random.set_stream(purpose as u64);
    random
}

/// Rounds without end. Each comes once before any comes again, and one marked `first` opens.
pub fn rounds(plan: &Plan, seed: u64) -> impl Iterator<Item = &Round> {
    let mut random = random(seed, Purpose::Rounds);
    (0..).flat_map(move |pass| {
        let mut rounds: Vec<&Round> = plan.rounds.iter().collect();
        rounds.shuffle(&mut random);
        if let Some(opener) = rounds.iter().position(|round| round.first).filter(|_| pass == 0) {
            rounds.swap(0, opener);
        }
        rounds
    })
}

//! Plans: which faults to inject, aimed at whom, and in what order. Nothing here touches a cluster.

mod agenda;
mod file;
mod load;
mod rounds;
pub mod schedule;
mod step;
mod syntax;
mod target;
#[cfg(test)]
mod tests;
mod validate;

pub use agenda::Agenda;
pub use file::{BUILT_IN, own_rounds};
pub use load::spare_support_clocks;
pub use rounds::{Plan, Round};
pub use step::{Await, AwaitEvent, Control, HealScope, Step, StepAction};
pub use syntax::fault_verbs;
pub use target::{Leaders, Target};
pub use validate::Validator;

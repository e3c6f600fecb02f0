//! `dethrone check`: judges saved histories.

use super::{Exit, Failure};

#[derive(Debug, clap::Args)]
pub struct Arguments {}

pub fn main(_: Arguments) -> Result<Exit, Failure> {
    Err(Failure::bad_input("name a history to check"))
}

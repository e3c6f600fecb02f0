//! Stands in for the tracer where there is none: no clock can be made.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::unistd::Pid;

use super::ClockOrigin;
use crate::fault::{ClockChange, ClockReading};

pub enum NodeClock {}

/// Defines methods that can never be called, since no `NodeClock` exists.
macro_rules! unreachable_methods {
    ($(fn $name:ident($receiver:ty $(, $argument:ty)*) $(-> $result:ty)?;)*) => {
        $(pub fn $name(self: $receiver $(, _: $argument)*) $(-> $result)? { match *self {} })*
    };
}

impl NodeClock {
    pub fn new(_: ClockOrigin) -> Result<Self> {
        Err(anyhow!(super::unsupported().unwrap_or_default()))
    }

    unreachable_methods! {
        fn spawn(&mut Self, &str, Command) -> std::io::Result<Pid>;
        fn handle(&mut Self, Pid, i32);
        fn is_paused(&Self, Pid) -> bool;
        fn is_busy(&Self) -> bool;
        fn apply(&mut Self, ClockChange);
        fn restart_uptime(&mut Self);
        fn tick(&mut Self) -> Option<Duration>;
        fn record_poll(&mut Self);
        fn take_lateness(&mut Self) -> Option<Duration>;
        fn reader_argument(&Self) -> String;
        fn why_unaffected(&Self, ClockChange) -> Option<String>;
        fn lagging_timer(&Self) -> Option<String>;
        fn verify(&Self, &str) -> Result<ClockReading>;
    }
}

pub fn reader_main() -> Result<()> {
    Err(anyhow!(super::unsupported().unwrap_or_default()))
}

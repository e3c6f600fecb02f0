//! Stands in for the tracer where there is none: no clock can be made.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use nix::unistd::Pid;

use super::Origin;
use crate::fault::{ClockChange, ClockReading};

pub enum NodeClock {}

impl NodeClock {
    pub fn new(_: Origin) -> Result<Self> {
        Err(anyhow!(super::unsupported().unwrap_or_default()))
    }

    pub fn spawn(&mut self, _: &str, _: Command) -> std::io::Result<Pid> {
        match *self {}
    }

    pub fn handle(&mut self, _: Pid, _: i32) {}

    pub fn is_paused(&self, _: Pid) -> bool {
        match *self {}
    }

    pub fn is_busy(&self) -> bool {
        match *self {}
    }

    pub fn apply(&mut self, _: ClockChange) {}

    pub fn tick(&mut self) -> Option<Duration> {
        match *self {}
    }

    pub fn check_in(&mut self) {}

    pub fn take_lateness(&mut self) -> Option<Duration> {
        match *self {}
    }

    pub fn reader_argument(&self) -> String {
        match *self {}
    }

    pub fn escape(&self, _: ClockChange) -> Option<String> {
        match *self {}
    }

    pub fn lagging_timer(&self) -> Option<String> {
        match *self {}
    }

    pub fn verify(&self, _: &str) -> Result<ClockReading> {
        match *self {}
    }
}

pub fn reader_main() -> Result<()> {
    Err(anyhow!(super::unsupported().unwrap_or_default()))
}

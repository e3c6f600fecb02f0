//! Follows every thread of a node from one ptrace stop to the next, and decides how each is resumed.

use std::collections::{BTreeSet, HashMap};
use std::io::{Error, Read};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

use super::ClockOrigin;
use super::calls;
use super::escapes::{Escapes, Missed};
use super::inject::{Injection, InjectionState};
use super::io_uring::IoUrings;
use super::lateness::Lateness;
use super::program_filters::ProgramFilters;
use super::shared_memory::SharedMemory;
use super::signal_timers::{self, Rearming, SignalTimers, TimerId};
use super::thread::{State, Thread};
use super::timers::{self, Caller, Conversion, TimerOutput};
use super::tracee::Tracee;
use super::virtual_clock::VirtualClock;
use super::waits::{self, Replacement, Wait};
use crate::agent::arch::{RESTARTS_BEFORE_SIGNAL_STOP, Registers, sys};
use crate::agent::proc;
use crate::agent::syscall::clock_filter;

const OPTIONS: Options = Options::PTRACE_O_TRACEFORK
    .union(Options::PTRACE_O_TRACEVFORK)
    .union(Options::PTRACE_O_TRACECLONE)
    .union(Options::PTRACE_O_TRACEEXEC)
    .union(Options::PTRACE_O_TRACESECCOMP)
    .union(Options::PTRACE_O_TRACESYSGOOD)
    .union(Options::PTRACE_O_EXITKILL);

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

pub struct Strobe {
    /// The next step, in nanoseconds.
    pub step: i64,
    /// When the next step is due, and the time between steps, both on the host's clock.
    pub due: i64,
    pub period: i64,
}

/// A node's own time, which outlives its processes, and the tracer that keeps those processes on it.
pub struct NodeClock {
    pub(super) clock: VirtualClock,
    pub(super) strobe: Option<Strobe>,
    pub(super) memory: SharedMemory,
    threads: HashMap<Pid, Thread>,
    timers: SignalTimers,
    /// Threads that are kept at the entry of a call, with their status, while their process's timers are set again.
    parked: Vec<(Pid, i32)>,
    program_filters: ProgramFilters,
    io_urings: IoUrings,
    pub(super) escapes: Escapes,
    pub(super) lateness: Lateness,
}

impl NodeClock {
    pub fn new(origin: ClockOrigin) -> anyhow::Result<Self> {
        let memory = SharedMemory::new()?;
        Ok(Self {
            lateness: Lateness::new(origin.tolerated_lateness),
            clock: VirtualClock::new(memory.page, origin),
            strobe: None,
            memory,
            threads: HashMap::new(),
            timers: SignalTimers::default(),
            parked: Vec::new(),
            program_filters: ProgramFilters::default(),
            io_urings: IoUrings::default(),
            escapes: Escapes::default(),
        })
    }

    /// Records that the agent is about to handle its threads' stops.
    pub fn record_poll(&mut self) {
        self.lateness.record_poll(!self.threads.is_empty());
    }

    /// Starts a program that is traced from before its first instruction. `Command::spawn` would not
    /// return until the program had begun.
    pub fn spawn(&mut self, name: &str, mut command: Command) -> std::io::Result<Pid> {
        let (mut gate, opener) = std::io::pipe()?;
        // SAFETY: the agent has one thread, so its child may do anything between fork and exec.
        let ForkResult::Parent { child } = (unsafe { fork()? }) else {
            drop(opener);
            _ = gate.read(&mut [0]);
            // SAFETY: as above. The child leaves without running anything of its parent's.
            unsafe {
                let error = command.pre_exec(|| Ok(clock_filter::install()?)).exec();
                libc::_exit(error.raw_os_error().unwrap_or(libc::EINVAL))
            }
        };
        if let Err(error) = ptrace::seize(child, OPTIONS) {
            kill(child, Signal::SIGKILL)?;
            nix::sys::wait::waitpid(child, None)?;
            let what = format!(
                "is on the host's clock, because it cannot be traced ({error}); run outside any debugger, with kernel.yama.ptrace_scope below 3"
            );
            self.escapes.note_program(Missed::Everything, name, &what);
            return command.spawn().map(|child| Pid::from_raw(child.id() as i32));
        }
        drop(opener);
        loop {
            let mut status = 0;
            // SAFETY: `status` is valid for the call.
            Errno::result(unsafe { libc::waitpid(child.as_raw(), &raw mut status, libc::__WALL) })?;
            self.handle(child, status);
            match status >> 16 {
                libc::PTRACE_EVENT_EXEC => return Ok(child),
                _ if libc::WIFSTOPPED(status) => {}
                _ => return Err(Error::from_raw_os_error(libc::WEXITSTATUS(status))),
            }
        }
    }

    /// Whether a thread is stopped by a signal, and not just for a moment by the tracer.
    pub fn is_paused(&self, thread: Pid) -> bool {
        self.threads.get(&thread).is_some_and(|thread| thread.is_paused)
    }

    /// Restarts the waits and timers that are on a wall clock, or all of them if `all` is true.
    pub(super) fn follow_change(&mut self, all: bool) {
        for (id, thread) in &self.threads {
            if matches!(thread.state, State::Calling { wait: Some(wait), .. } if all || wait.is_on_wall()) {
                _ = ptrace::interrupt(*id);
            }
        }
        self.timers.mark_stale(all);
        self.stop_owners_of_stale_timers();
    }

    /// Stops a thread of each process whose timers must be set again. Returns one such process.
    pub(super) fn stop_owners_of_stale_timers(&self) -> Option<Tracee> {
        let owners = BTreeSet::from_iter(self.timers.stale().map(|(process, _)| process));
        for process in owners.iter().filter(|process| !self.is_rearming(**process)) {
            let mut threads = proc::threads(process.as_raw());
            if let Some(thread) = threads.find(|stat| !matches!(stat.state, 'D' | 'Z' | 'X')) {
                _ = ptrace::interrupt(Pid::from_raw(thread.pid));
            }
        }
        owners.first().copied().map(Tracee)
    }

    /// Whether a timer is being set or read just now. The clock must not be changed until that has finished.
    pub fn is_busy(&self) -> bool {
        let mut states = self.threads.values().map(|thread| &thread.state);
        states.any(|state| matches!(state, State::Calling { wait: None, .. } | State::Rearming(_)))
    }

    fn is_rearming(&self, process: Pid) -> bool {
        let mut states = self.threads.values().map(|thread| &thread.state);
        states.any(|state| matches!(state, State::Rearming(it) if it.process == process))
    }

    /// Handles a thread's status from `waitpid`, and resumes the thread.
    pub fn handle(&mut self, id: Pid, status: i32) {
        let mut parked = std::mem::take(&mut self.parked);
        parked.retain(|(other, _)| *other != id);
        [(id, status)].into_iter().chain(parked).for_each(|(id, status)| self.handle_one(id, status));
    }

    fn handle_one(&mut self, id: Pid, status: i32) {
        let (tracee, mut thread) = (Tracee(id), self.threads.remove(&id).unwrap_or_default());
        if !libc::WIFSTOPPED(status) {
            self.timers.forget(id, |_| true);
            return self.free_slot(thread);
        }
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        let is_rearming = matches!(thread.state, State::Rearming(_));
        thread.is_paused = event == libc::PTRACE_EVENT_STOP && signal != libc::SIGTRAP;
        let handled = match (event, signal) {
            (libc::PTRACE_EVENT_EXEC, _) => {
                // A thread that calls `exec` takes over the id of its process's first thread.
                let former = ptrace::getevent(id).ok().map(|former| Pid::from_raw(former as i32));
                let former = former.and_then(|former| self.threads.remove(&former));
                self.free_slot(former.unwrap_or_default());
                self.free_slot(std::mem::take(&mut thread));
                thread.state = State::LeavingExec;
                self.timers.forget(id, |timer| timer != TimerId::Interval);
                Ok(())
            }
            (0, SYSCALL_STOP) => self.leave(tracee, &mut thread),
            _ if is_rearming => Ok(()),
            (libc::PTRACE_EVENT_SECCOMP, _) => match tracee.registers() {
                // The call must wait, or the rearming could overwrite its new setting with the old one.
                Ok(registers)
                    if calls::sets_signal_timer(registers.number())
                        && self.is_rearming(thread.process(tracee)) =>
                {
                    self.parked.push((id, status));
                    return drop(self.threads.insert(id, thread));
                }
                registers => registers.and_then(|registers| self.enter(tracee, registers, &mut thread)),
            },
            (0 | libc::PTRACE_EVENT_STOP, _) => tracee.registers().and_then(|mut registers| {
                let is_ended =
                    |it: &mut Wait| event == 0 && it.is_returning(&registers) && tracee.catches(signal);
                if thread.interrupted.take_if(is_ended).is_some() {
                    registers.cancel_restart(waits::INTERRUPTED);
                    return tracee.set_registers(&registers);
                }
                // Without the slots its waits are not converted, so a timed wait would restart from the beginning.
                let lacks_slots = thread.slots == Some(None);
                if lacks_slots { Ok(()) } else { waits::restart_if_woken(tracee, &mut registers).map(drop) }
            }),
            _ => Ok(()),
        };
        let is_idle = matches!(thread.state, State::Idle);
        if event == libc::PTRACE_EVENT_STOP && (is_idle || matches!(thread.state, State::Reentering(_))) {
            self.rearm(tracee, &mut thread);
        } else if signal == SYSCALL_STOP && is_idle && self.stale_timer(tracee, &mut thread).is_some() {
            // This stop has used up the interruption. On AArch64, a call that was injected here would lose the first
            // argument of one that must start again, so the thread is stopped once more.
            _ = ptrace::interrupt(id);
        }
        let request = match thread.state {
            // It runs only our calls, and is paused again after them.
            State::Rearming(_) => libc::PTRACE_SYSCALL,
            // Any other request would let a paused thread run.
            _ if thread.is_paused => libc::PTRACE_LISTEN,
            State::Idle => libc::PTRACE_CONT,
            _ => libc::PTRACE_SYSCALL,
        };
        let resumed =
            tracee.request(request.into(), if event == 0 && signal != SYSCALL_STOP { signal } else { 0 });
        // A thread that has just been killed refuses everything, and that is no failure.
        if let (Err(error), Ok(())) = (handled, resumed) {
            let what = format!(
                "may be on the host's clock, because one of its calls could not be converted ({error})"
            );
            self.escapes.note(Missed::Everything, tracee, &what);
        }
        self.threads.insert(id, thread);
    }

    fn free_slot(&mut self, thread: Thread) {
        match thread.state {
            State::Calling { slot: Some(slot), .. } => self.memory.free_slot(slot),
            State::Rearming(rearming) => self.memory.free_slot(rearming.slot),
            _ => {}
        }
    }

    /// Returns a timer of the thread's process that must be set again, unless another thread is setting one.
    fn stale_timer(&self, tracee: Tracee, thread: &mut Thread) -> Option<(Pid, TimerId)> {
        let stale = self.timers.stale().find(|(owner, _)| *owner == thread.process(tracee));
        stale.filter(|(process, _)| !self.is_rearming(*process))
    }

    /// Makes the thread set a stale timer of its process again, if there is one.
    fn rearm(&mut self, tracee: Tracee, thread: &mut Thread) {
        let Some(timer @ (process, id)) = self.stale_timer(tracee, thread) else { return };
        match thread.slots(tracee, &self.memory) {
            Some(slots) if !self.program_filters.may_kill_for(tracee, &signal_timers::CALLS) => {
                // After a failure the timer is still stale, and is tried again.
                let own_mask = if let State::Reentering(mask) = thread.state { Some(mask) } else { None };
                if let Ok(rearming) = Rearming::begin(tracee, timer, slots, own_mask, &mut self.memory) {
                    thread.state = State::Rearming(rearming);
                }
            }
            _ => {
                self.timers.disarm(process, id);
                let what = "has a running timer that cannot be set again";
                self.escapes.note(Missed::StepsAndDrifts, tracee, what);
            }
        }
    }

    /// Handles the entry of a call that the filter has stopped.
    fn enter(&mut self, tracee: Tracee, mut registers: Registers, thread: &mut Thread) -> nix::Result<()> {
        let clock = &self.clock;
        self.escapes.inspect(tracee, &registers);
        match registers.number() {
            sys::OPEN | libc::SYS_openat | libc::SYS_openat2 => return Ok(()),
            libc::SYS_seccomp | libc::SYS_prctl => {
                self.program_filters.inspect(tracee, &registers);
                return Ok(());
            }
            libc::SYS_io_uring_setup | libc::SYS_io_uring_enter => {
                self.io_urings.inspect(tracee, thread.process(tracee), &registers, &mut self.escapes);
                return Ok(());
            }
            sys::ALARM
                if clock.rate() != 1.0
                    && self.program_filters.may_kill_for(tracee, &[libc::SYS_setitimer]) =>
            {
                self.escapes.note(Missed::Drifts, tracee, "has an alarm that cannot be converted");
                return Ok(());
            }
            _ => {}
        }
        // Without our memory it reads the host's clock, so its waits must stay as they are.
        let slots = thread.slots(tracee, &self.memory).ok_or(Errno::ENOENT)?;
        if let Some(result) = timers::answer(tracee, &registers, clock) {
            registers.set_number(-1);
            registers.set_result(result);
            return tracee.set_registers(&registers);
        }
        let original = registers.arguments();
        let mut wait = thread.interrupted.take_if(|wait| wait.is_at(&registers)).or_else(|| {
            Wait::begin(tracee, &registers, calls::timeout(registers.number(), &original)?, clock)
        });
        let conversion = match &mut wait {
            Some(wait) => {
                Conversion { replacement: Some((wait.timeout.argument, wait.arm(clock))), reply: None }
            }
            None => {
                let mut caller =
                    Caller { tracee, process: thread.process(tracee), timers: &mut self.timers, clock };
                caller.convert(&registers).unwrap_or_default()
            }
        };
        let mut slot = None;
        match conversion.replacement {
            None if conversion.reply.is_none() => {
                if RESTARTS_BEFORE_SIGNAL_STOP && calls::is_never_restarted(registers.number()) {
                    thread.state = State::Waiting;
                }
                return Ok(());
            }
            None => {}
            Some((argument, Replacement::Number(number))) => registers.set_argument(argument, number),
            Some((argument, Replacement::PointerTo(content))) => {
                let filled = *slot.insert(self.memory.fill_slot(content).ok_or(Errno::ENOMEM)?);
                registers.set_argument(argument, SharedMemory::slot_address(slots, filled));
            }
        }
        if matches!(conversion.reply, Some(TimerOutput::Alarm)) {
            // The kernel reads the new setting from the slot before it writes the old one there.
            registers.set_number(libc::SYS_setitimer);
            registers.set_argument(0, libc::ITIMER_REAL as u64);
            registers.set_argument(2, registers.arguments()[1]);
        }
        thread.state = State::Calling { original, slot, wait, reply: conversion.reply };
        tracee.set_registers(&registers)
    }

    /// Handles a stop that the thread's [`State`] asked for.
    fn leave(&mut self, tracee: Tracee, thread: &mut Thread) -> nix::Result<()> {
        let clock = &self.clock;
        let progress = match std::mem::take(&mut thread.state) {
            State::Idle => return Ok(()),
            State::Reentering(mask) => return tracee.block_signals(mask),
            State::Waiting => return waits::restart_at_exit(tracee),
            State::LeavingExec => Injection::begin(tracee, &self.memory, &self.program_filters)?,
            State::Injecting(injection) => injection.advance(tracee, &self.memory)?,
            State::Rearming(mut rearming) => {
                let continues = rearming.advance(tracee, &mut self.timers, clock);
                match continues {
                    Ok(true) => thread.state = State::Rearming(rearming),
                    _ => {
                        self.memory.free_slot(rearming.slot);
                        thread.state = rearming.deferred_mask(tracee).map_or(State::Idle, State::Reentering);
                    }
                }
                return continues.map(drop);
            }
            State::Calling { original, slot, wait, reply } => {
                slot.into_iter().for_each(|slot| self.memory.free_slot(slot));
                let mut registers = tracee.registers()?;
                if let Some(reply) = reply.filter(|_| registers.result() >= 0) {
                    let mut caller =
                        Caller { tracee, process: thread.process(tracee), timers: &mut self.timers, clock };
                    // The kernel has just written there, so only a thread that is being killed refuses.
                    _ = caller.finish(reply, &mut registers);
                }
                // The result may share its register with the first argument.
                let result = registers.result();
                original
                    .into_iter()
                    .enumerate()
                    .for_each(|(index, value)| registers.set_argument(index, value));
                registers.set_result(result);
                if let Some(wait) = wait {
                    self.lateness.note(wait.due);
                    if wait.end(tracee, &mut registers, clock) {
                        thread.interrupted = Some(wait);
                    }
                }
                return tracee.set_registers(&registers);
            }
        };
        match progress {
            InjectionState::Continues(injection) => thread.state = State::Injecting(injection),
            InjectionState::Done => {}
            InjectionState::Failed(why) => {
                let what = format!("is on the host's clock, because {why}");
                self.escapes.note(Missed::Everything, tracee, &what);
            }
        }
        Ok(())
    }
}

//! Compiles a scenario's moves into the steps of an ordinary plan, so that a find replays and shrinks like any other. Pure.

use super::moments::{Moment, Situation, situations};
use super::scenario::{Blow, Move, Noise, Role, Strike, Whom};
use crate::fault::call::{CallFault, When};
use crate::fault::load::LoadFault;
use crate::fault::membership::MembershipFault;
use crate::fault::network::{Cut, CutOptions, Fate, InterceptOptions, NetworkFault, SlowOptions};
use crate::fault::occurrence::{Occurrence, Shape};
use crate::fault::{Fault, Length, Ordinal, Ports, Share, Targets};
use crate::plan::{Await, AwaitEvent, Control, Step, StepAction};

/// The name of a step is this and its number.
const NAME: &str = "step";

/// How long a step waits for a write where none may be possible.
const PROGRESS_TIMEOUT: Length = Length::Failovers(3.0);

/// The time in which a node's other threads, and its peers, act on what it has already done.
const LINGER: Length = Length::Failovers(0.08);

/// The steps of the moves so far, and what the next move can refer to.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub moves: Vec<Move>,
    pub steps: Vec<Step>,
    /// How many steps there were after each move.
    ends: Vec<usize>,
    /// For each strike, the index of its move, its situation, and the indexes of its steps.
    pub strikes: Vec<(usize, Situation, std::ops::Range<usize>)>,
    /// The faults that keep nodes away, the oldest first.
    away: Vec<Absence>,
    /// The names of the interceptions in force.
    intercepted: Vec<String>,
    victim: Option<String>,
    peer: Option<String>,
    returned: Option<String>,
}

#[derive(Clone, Debug)]
struct Absence {
    /// The target that stands for the nodes.
    nodes: String,
    /// The names of the steps to heal.
    faults: Vec<String>,
    is_pause: bool,
}

impl Script {
    /// Returns `None` if a move refers to something that the earlier ones have not made.
    pub fn of(moves: &[Move]) -> Option<Self> {
        moves.iter().try_fold(Self::default(), |script, next| script.with(next.clone()))
    }

    pub fn with(mut self, next: Move) -> Option<Self> {
        match &next {
            Move::Lose(whom, blow) => self.lose(self.target(*whom)?, *blow, None)?,
            Move::Strike(strike) => {
                let (situation, first) = (self.situation(), self.steps.len());
                self.strike(strike)?;
                self.strikes.push((self.moves.len(), situation, first..self.steps.len()));
            }
            Move::Swap(whom) => {
                let kept = self.target(*whom)?;
                let mut side =
                    Vec::from_iter(self.away.iter().map(|it| it.nodes.clone()).filter(|it| *it != kept));
                side.truncate(1);
                side.extend(side.is_empty().then(|| "minority".to_owned()).into_iter().chain([kept]));
                let name =
                    self.add(Fault::Network(NetworkFault::Partition(CutOptions::default())), Targets(side));
                let outside = self.steps.last()?.outside_name()?;
                self.bring_back(usize::MAX);
                self.away.push(Absence { nodes: outside, faults: vec![name], is_pause: false });
            }
            Move::Favour(whom, moment) => {
                let options = InterceptOptions {
                    to: Some(self.target(*whom)?.as_str().into()),
                    how: Some(Fate::Drop),
                    within: Some(Length::Failovers(0.0)),
                    ..interception(moment)?
                };
                let name = self.add(Fault::Network(NetworkFault::Intercept(options)), "candidates".into());
                self.intercepted.push(name);
            }
            Move::Return { .. } if self.away.is_empty() => return None,
            Move::Return { only_oldest } => self.bring_back(if *only_oldest { 1 } else { usize::MAX }),
            Move::Replace => {
                let member = self
                    .add(Fault::Membership(MembershipFault::RemoveMember { on: None }), "follower".into());
                self.add(Fault::Membership(MembershipFault::AddMember { on: None }), member.as_str().into());
                self.returned = Some(member);
            }
            Move::Deliver if self.intercepted.is_empty() => return None,
            Move::Deliver => self.steps.extend(self.intercepted.drain(..).map(|name| Step::heal(&name))),
            Move::Progress => self.steps.push(self.progress()),
            Move::Wait(failovers) => {
                self.steps.push(Control::Sleep { sleep: Length::Failovers(*failovers) }.into())
            }
            Move::Noise(noise) => {
                let (time, none) = (|failovers| Some(Length::Failovers(failovers)), SlowOptions::default());
                let slow = match noise {
                    Noise::Delay(failovers) => SlowOptions { delay: time(*failovers), ..none },
                    Noise::Loss => SlowOptions { loss: Some(Share(0.2)), ..none },
                    Noise::Disorder => SlowOptions {
                        jitter: time(0.1),
                        duplicate: Some(Share(0.3)),
                        reorder: Some(Share(0.3)),
                        ..none
                    },
                };
                self.add(Fault::Network(NetworkFault::Slow(slow)), "all".into());
            }
            Move::Skew(whom, fault) => {
                _ = self.add(Fault::Clock(fault.clone()), self.target(*whom)?.as_str().into())
            }
            Move::Load(whom, rate) => {
                _ = self
                    .add(Fault::Load(LoadFault::Writes { rate: *rate }), self.target(*whom)?.as_str().into())
            }
        }
        self.moves.push(next);
        self.ends.push(self.steps.len());
        Some(self)
    }

    pub fn situation(&self) -> Situation {
        situations(&self.steps)[self.steps.len()]
    }

    /// The moves that are over when the step at `index` begins.
    pub fn moves_before(&self, index: usize) -> &[Move] {
        &self.moves[..self.ends.partition_point(|end| *end <= index)]
    }

    pub fn absences(&self) -> usize {
        self.away.len()
    }

    pub fn has_returned(&self) -> bool {
        self.returned.is_some()
    }

    pub fn intercepts(&self) -> bool {
        !self.intercepted.is_empty()
    }

    /// Only a wait that outlasts the promised bound can show that a quorum is stuck, but it is wasted where none is due.
    fn progress(&self) -> Step {
        let mut rates =
            self.moves.iter().filter_map(|it| if let Move::Load(_, rate) = it { Some(*rate) } else { None });
        let event = if rates.next_back() == Some(0.0) { AwaitEvent::NewLeader } else { AwaitEvent::Write };
        let is_due = self.away.len() <= 1
            && !self.intercepts()
            && event == AwaitEvent::Write
            && !self.moves.iter().any(|it| matches!(it, Move::Noise(_)));
        Step::wait_for(event, (!is_due).then_some(PROGRESS_TIMEOUT))
    }

    fn target(&self, whom: Whom) -> Option<String> {
        let role = match whom {
            Whom::Leader => "leader",
            Whom::LeadersSide => "minority-with-leader",
            Whom::SpareFollowers => "minority-without-leader",
            Whom::Follower => "follower",
            Whom::Followers => "followers",
            Whom::Support => "support",
            Whom::SupportLeader => "leader:support",
            Whom::Candidates => "candidates",
            Whom::Victim => return self.victim.clone(),
            Whom::Peer => return self.peer.clone(),
            Whom::Absent => return Some(self.away.last()?.nodes.clone()),
            Whom::LongestAbsent => return Some(self.away.first()?.nodes.clone()),
        };
        Some(role.to_owned())
    }

    /// Adds a step, and returns its name.
    fn add(&mut self, fault: Fault, targets: Targets) -> String {
        self.add_action(StepAction::Fault(fault), targets)
    }

    fn add_action(&mut self, action: StepAction, targets: Targets) -> String {
        let name = format!("{NAME}{}", self.steps.len() + 1);
        self.steps.push(Step { action, targets, name: Some(name.clone()) });
        name
    }

    /// `held` is the step that holds one of their threads, which must stay held for as long as they are paused.
    fn lose(&mut self, nodes: String, blow: Blow, held: Option<String>) -> Option<()> {
        let name = self.add(blow.on_nodes(nodes.starts_with("minority"))?, nodes.as_str().into());
        let is_pause = blow == Blow::Pause;
        // A role may stand for other nodes later.
        let nodes = if nodes.contains(NAME) { nodes } else { name.clone() };
        let faults = held.filter(|_| is_pause).into_iter().chain([name]).collect();
        self.away.push(Absence { nodes, faults, is_pause });
        Some(())
    }

    fn bring_back(&mut self, count: usize) {
        for absence in Vec::from_iter(self.away.drain(..count.min(self.away.len()))) {
            if absence.is_pause {
                self.steps
                    .push(Step { targets: absence.nodes.as_str().into(), ..Control::QueueWrites {}.into() });
            }
            self.returned = Some(absence.nodes);
            self.steps.extend(absence.faults.iter().map(|name| Step::heal(name)));
        }
    }

    fn strike(&mut self, strike: &Strike) -> Option<()> {
        let Strike { moment: Moment { sighting, pattern }, blow, role, .. } = strike;
        let (nth, within) =
            ((strike.nth > 1).then_some(Ordinal(strike.nth)), Some(Length::Failovers(strike.within)));
        let nodes = Targets::from(match role {
            Role::Leader if sighting.is_at_support => "leader:support",
            _ if sighting.is_at_support => "support",
            Role::Leader => "leader",
            Role::Follower => "followers",
            Role::Returning => self.returned.as_deref().unwrap_or("candidates"),
            Role::Sender | Role::Receiver | Role::Candidate | Role::Support => "candidates",
        });
        match &sighting.what {
            Occurrence::Message { .. } => {
                let returned = self.returned.as_deref().map(Targets::from);
                let (nodes, to) = match strike.returning_end {
                    Some(Role::Receiver) => (nodes, Some(returned?)),
                    Some(_) => (returned?, None),
                    None => (nodes, None),
                };
                let options = InterceptOptions {
                    nth: if strike.is_repeated { nth } else { Some(Ordinal(strike.nth)) },
                    count: nth.filter(|_| strike.is_repeated).map(|_| Ordinal::MAX),
                    how: [(Blow::Drop, Fate::Drop), (Blow::Duplicate, Fate::Duplicate)]
                        .into_iter()
                        .find(|it| it.0 == *blow)
                        .map(|it| it.1),
                    delay: (*blow == Blow::Delay).then_some(Length::Failovers(strike.delay)),
                    within,
                    to,
                    ..interception(&strike.moment)?
                };
                let sender = self.add(Fault::Network(NetworkFault::Intercept(options)), nodes);
                let ends = [sender.clone(), self.steps.last()?.receiver_name()?];
                let [victim, peer] =
                    if *role == Role::Receiver { [&ends[1], &ends[0]] } else { [&ends[0], &ends[1]] };
                (self.victim, self.peer) = (Some(victim.clone()), Some(peer.clone()));
                if *blow == Blow::Hold && strike.blocks {
                    let (to, how) = (ends[1].as_str().into(), Some(Cut::Hold));
                    let queue = NetworkFault::Cut { to, both: None, spare: None, ports: None, how };
                    let queue = self.add(Fault::Network(queue), "all".into());
                    self.steps.push(Step::heal(&sender));
                    self.intercepted.push(queue);
                    return Some(());
                }
                if blow.hits_a_message() {
                    self.intercepted.push(sender);
                    return Some(());
                }
                self.lose(victim.clone(), *blow, None)?;
                self.steps.push(Step::heal(&sender));
            }
            Occurrence::Call { call, file } => {
                let (call, file) = (*call, file.clone());
                let (when, each) = (
                    Some(strike.when).filter(|when| *when == When::After),
                    strike.is_repeated.then_some(true),
                );
                let fault = match blow {
                    Blow::Error | Blow::Reset => {
                        let reset = (*blow == Blow::Reset).then_some(true);
                        CallFault::FailCall { call, nth, file, reset, within }
                    }
                    _ => CallFault::HoldCall { call, nth, when, file, each, within },
                };
                let held = self.add(Fault::Call(fault), nodes);
                (self.victim, self.peer) = (Some(held.clone()), None);
                if *blow == Blow::Reset {
                    self.steps.push(Step::heal(&held));
                    return Some(());
                }
                if matches!(blow, Blow::Stall | Blow::Error) {
                    self.away.push(Absence { nodes: held.clone(), faults: vec![held], is_pause: false });
                    return Some(());
                }
                self.steps.extend(strike.lingers.then(|| Control::Sleep { sleep: LINGER }.into()));
                self.lose(held.clone(), *blow, Some(held))?;
            }
            Occurrence::Log(_) => {
                let line = Await {
                    event: AwaitEvent::Log,
                    within,
                    on: Some(nodes),
                    matching: pattern.clone(),
                    ..Await::default()
                };
                let node = self.add_action(StepAction::Control(Control::Await(line)), Targets::default());
                (self.victim, self.peer) = (Some(node.clone()), None);
                self.lose(node, *blow, None)?;
            }
        }
        Some(())
    }
}

/// The options that take every message of a moment's class.
fn interception(moment: &Moment) -> Option<InterceptOptions> {
    let Occurrence::Message { port, shape, .. } = &moment.sighting.what else { return None };
    Some(InterceptOptions {
        ports: port.map(|port| Ports(vec![port])),
        matching: moment.pattern.clone(),
        sizes: if let Shape::Sizes(sizes) = shape { Some(*sizes) } else { None },
        ..InterceptOptions::default()
    })
}

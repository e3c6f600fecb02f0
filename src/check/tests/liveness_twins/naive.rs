//! The liveness properties as docs/reference/properties.md defines them, by counting ticks. Shares no code with the checks.
//!
//! A twin returns `None` for a run that it does not model. Only `recovers` and `no-unplanned-exits` model exits.

use std::ops::Range;

use super::cluster::{ExitCause, FAILOVER, Fault, Run, Tick};

// The promised bounds, in ticks. A duration of more ticks than the bound exceeds it.
pub const ELECTION_BOUND: usize = 6;
pub const CONVERGENCE_BOUND: usize = 6;
pub const RECOVERY_BOUND: usize = 8;

/// For how many ticks a fault still excuses what follows it.
const AFTER_EFFECTS: usize = 10 * FAILOVER;

/// For how many ticks an answer counts as recent at the end of a run.
const RECENT: usize = 3 * FAILOVER;

/// Probes can miss a tick at each end of an interval. A case is clear if it holds with this many ticks to spare.
const MARGIN: usize = 2;

/// What a twin knows about one property in one run.
pub struct Expectation {
    /// The property is violated. Otherwise the check must not report a violation.
    pub is_violated: bool,
    /// The violation does not depend on the tick at either end, which probes can miss. The check must report it.
    pub is_clearly_violated: bool,
    /// The run put the property to the test. Otherwise the check must not pass.
    pub has_evidence: bool,
    /// The probes prove that it did, so the check must pass unless the property is violated.
    pub has_clear_evidence: bool,
}

impl Expectation {
    /// Adds the rule that no property passes in a run that ends without a leader.
    fn needing_a_leader_at_the_end(mut self, run: &Run) -> Option<Self> {
        let last = run.ticks.last().unwrap();
        self.has_evidence &= last.all().any(|node| recent_answer(run, node) == Some(true));
        self.has_clear_evidence &= last.all().any(|node| acts_as_leader(run, last, node));
        Some(self)
    }
}

/// The longest intervals of `window` in which every tick satisfies a condition.
fn intervals(window: Range<usize>, holds: impl Fn(usize) -> bool) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    for index in window.filter(|&index| holds(index)) {
        match found.last_mut() {
            Some(last) if last.end == index => last.end += 1,
            _ => found.push(index..index + 1),
        }
    }
    found
}

/// The most consecutive ticks that satisfy a condition.
fn longest(ticks: &[Tick], holds: impl Fn(&Tick) -> bool) -> usize {
    ticks.split(|tick| !holds(tick)).map(<[Tick]>::len).max().unwrap_or(0)
}

fn without_exits(run: &Run) -> Option<&[Tick]> {
    run.ticks.iter().all(|tick| tick.exit.is_none()).then_some(&run.ticks)
}

/// Each interval from a full heal to the next fault or the end, with the ticks of the faults before it.
fn heals(run: &Run) -> Vec<(&[Tick], &[Tick])> {
    let phases = Vec::from_iter(run.ticks.chunk_by(|a, b| a.faults.is_empty() == b.faults.is_empty()));
    phases[1..].chunks(2).map(|pair| (pair[1], pair[0])).collect()
}

fn recent_answer(run: &Run, node: usize) -> Option<bool> {
    run.ticks.iter().rev().take(RECENT + 1).find_map(|tick| tick.answer(node))
}

/// Where the workload writes, to lead is to accept a write.
fn acts_as_leader(run: &Run, tick: &Tick, node: usize) -> bool {
    if run.has_writes { tick.accepts_write(node) } else { tick.claims(node) }
}

fn all_running_nodes_answer(tick: &Tick) -> bool {
    tick.all().all(|node| !tick.is_up(node) || tick.answer(node).is_some())
}

/// The node that claims while all others say no, and its epoch.
fn agreed_leader(tick: &Tick) -> Option<(usize, u64)> {
    let leader =
        tick.all().find(|&leader| tick.all().all(|node| tick.answer(node) == Some(node == leader)))?;
    Some((leader, tick.nodes[leader].epoch))
}

fn all_agree_on_one_leader(ticks: &[Tick]) -> bool {
    ticks.iter().all(|tick| agreed_leader(tick).is_some() && agreed_leader(tick) == agreed_leader(&ticks[0]))
}

/// For each tick, whether a clock fault is in force or was within the last ten failovers.
fn excused_by_clock(ticks: &[Tick]) -> Vec<bool> {
    let has_clock_fault = |tick: &Tick| tick.faults.iter().any(|fault| matches!(fault, Fault::StepClock(_)));
    let is_excused =
        |index: usize| ticks[index.saturating_sub(AFTER_EFFECTS)..=index].iter().any(has_clock_fault);
    (0..ticks.len()).map(is_excused).collect()
}

pub fn elects_within(run: &Run) -> Option<Expectation> {
    let ticks = without_exits(run)?;
    let has_linked_quorum = |tick: &Tick| {
        (0..1_u32 << tick.nodes.len()).filter(|set| set.count_ones() as usize == tick.quorum()).any(|set| {
            let members = || tick.all().filter(move |node| set >> node & 1 == 1);
            members().all(|a| members().all(|b| tick.can_talk(a, b)))
        })
    };
    let has_leader =
        |tick: &Tick| tick.all().any(|node| acts_as_leader(run, tick, node) && tick.has_quorum_behind(node));
    let owes_leader = |tick: &Tick| !has_leader(tick) && has_linked_quorum(tick);
    // For a violation, each new fault starts the clock again. For a pass, it does not.
    let between_faults = || ticks.chunk_by(|_, next| next.new_faults == 0);
    let longest_wait =
        longest(ticks, |tick| !has_leader(tick) && tick.all().any(|node| tick.has_quorum_behind(node)));
    let successor_led = ticks.iter().any(|tick| {
        tick.all().any(|node| {
            tick.nodes[node].epoch > 1 && acts_as_leader(run, tick, node) && tick.has_quorum_behind(node)
        })
    });
    let successor_claimed =
        ticks.iter().any(|tick| tick.all().any(|node| tick.nodes[node].epoch > 1 && tick.claims(node)));
    Expectation {
        is_violated: between_faults().any(|ticks| longest(ticks, owes_leader) > ELECTION_BOUND),
        is_clearly_violated: between_faults().any(|ticks| {
            longest(ticks, |tick| owes_leader(tick) && all_running_nodes_answer(tick))
                > ELECTION_BOUND + MARGIN
        }),
        has_evidence: successor_claimed && longest_wait <= ELECTION_BOUND,
        has_clear_evidence: successor_led && longest_wait < ELECTION_BOUND,
    }
    .needing_a_leader_at_the_end(run)
}

pub fn converges_within(run: &Run) -> Option<Expectation> {
    without_exits(run)?;
    let heals = Vec::from_iter(heals(run).into_iter().map(|(healed, _)| healed));
    let converges = |healed: &[Tick], length: usize| {
        healed.windows(length).take(CONVERGENCE_BOUND + 1).any(all_agree_on_one_leader)
    };
    // Only answers prove a violation, so a silent node is assumed to agree.
    let may_converge = |healed: &[Tick], length: usize, latest_start: usize| {
        let may_agree_on =
            |tick: &Tick, leader| tick.all().all(|node| tick.answer(node) != Some(node != leader));
        healed
            .windows(length)
            .take(latest_start + 1)
            .any(|window| window[0].all().any(|leader| window.iter().all(|tick| may_agree_on(tick, leader))))
    };
    // A heal counts only if it lasts for the bound and for the failover of agreement that may begin at the bound.
    let longer_than = |length: usize| heals.iter().filter(move |healed| healed.len() > length);
    let clearly_long = || longer_than(CONVERGENCE_BOUND + FAILOVER + 1);
    Expectation {
        is_violated: longer_than(CONVERGENCE_BOUND + FAILOVER)
            .any(|healed| !may_converge(healed, FAILOVER, CONVERGENCE_BOUND)),
        is_clearly_violated: clearly_long()
            .any(|healed| !may_converge(healed, FAILOVER - 1, CONVERGENCE_BOUND + 1)),
        has_evidence: heals.iter().any(|healed| converges(healed, FAILOVER))
            && clearly_long().all(|healed| converges(healed, FAILOVER)),
        has_clear_evidence: heals.iter().any(|healed| converges(healed, FAILOVER + MARGIN))
            && longer_than(CONVERGENCE_BOUND).all(|healed| converges(healed, FAILOVER + MARGIN)),
    }
    .needing_a_leader_at_the_end(run)
}

/// How a twin decides a case that is too close for the probes to show.
#[derive(Clone, Copy, PartialEq)]
enum Cases {
    All,
    OnlyClear,
}

/// What happened to a leader from a tick in which it was settled, until it was deposed or excused.
struct Term {
    was_deposed: bool,
    saw_fault: bool,
    outlasted_fault: bool,
}

/// For each tick, whether the link from `leader` to `node` is broken or has not yet recovered.
fn unrecovered(ticks: &[Tick], leader: usize, node: usize, cases: Cases) -> Vec<bool> {
    let outages = intervals(0..ticks.len(), |index| !ticks[index].can_talk(leader, node));
    let mut unrecovered = vec![false; ticks.len()];
    for outage in &outages {
        // A link recovers after as long as its outage lasted, and a second more.
        let end = match cases {
            _ if node == leader => outage.end,
            Cases::All => outage.end + outage.len() + FAILOVER - 1,
            // Repeated outages may add up, and only an answer shows that a node is back.
            Cases::OnlyClear => {
                let answered = (outage.end..ticks.len()).find(|&index| ticks[index].answer(node).is_some());
                (2 * outage.end - outages[0].start + FAILOVER).max(answered.unwrap_or(ticks.len())) + 1
            }
        };
        unrecovered[outage.start..end.min(ticks.len())].fill(true);
    }
    unrecovered
}

/// A term for each tick in which `leader` was settled.
fn terms(ticks: &[Tick], leader: usize, cases: Cases) -> Vec<Term> {
    let margin = if cases == Cases::OnlyClear { MARGIN } else { 0 };
    let links = Vec::from_iter(ticks[0].all().map(|node| unrecovered(ticks, leader, node, cases)));
    let good_links = |index: usize| links.iter().filter(|link| !link[index]).count();
    let is_safe = |index: usize| ticks[index].is_up(leader) && good_links(index) >= ticks[0].quorum();
    let is_at_rest = |index: usize| {
        let window = &ticks[(index + 1).saturating_sub(FAILOVER / 2 + margin)..=index];
        let Some((agreed, epoch)) = agreed_leader(&ticks[index]) else { return false };
        window.len() == FAILOVER / 2 + margin
            && window.iter().all(|tick| tick.faults.is_empty())
            && all_agree_on_one_leader(window)
            && agreed == leader
            && window.iter().all(|tick| tick.nodes.iter().all(|node| node.epoch <= epoch))
    };
    let at_rest = Vec::from_iter((0..ticks.len()).map(is_at_rest));
    let term_from = |settled: usize| {
        let epoch = ticks[settled].nodes[leader].epoch;
        let deposes = |tick: &Tick| {
            !tick.claims(leader) || tick.all().any(|node| tick.claims(node) && tick.nodes[node].epoch > epoch)
        };
        let end = (settled..ticks.len()).find(|&index| !is_safe(index) || deposes(&ticks[index]));
        let last_rest = (settled..end.unwrap_or(ticks.len())).rfind(|&index| at_rest[index]).unwrap();
        Term {
            was_deposed: end.is_some_and(is_safe),
            saw_fault: ticks[settled..=end.unwrap_or(ticks.len() - 1)].iter().any(|tick| tick.new_faults > 0),
            outlasted_fault: longest(&ticks[settled..last_rest], |tick| !tick.faults.is_empty())
                >= FAILOVER + margin / 2,
        }
    };
    let is_settled = |&index: &usize| at_rest[index] && is_safe(index) && good_links(index) == links.len();
    (0..ticks.len()).filter(is_settled).map(term_from).collect()
}

pub fn stable_leader(run: &Run) -> Option<Expectation> {
    let ticks = without_exits(run)?;
    let [all, clear] = [Cases::All, Cases::OnlyClear]
        .map(|cases| Vec::from_iter(ticks[0].all().flat_map(|leader| terms(ticks, leader, cases))));
    let is_violation = |term: &Term| term.was_deposed && term.saw_fault;
    // A deposal that no fault explains is no violation, but it prevents a pass.
    let any_deposal = |terms: &[Term]| terms.iter().any(|term| term.was_deposed);
    Expectation {
        is_violated: all.iter().any(is_violation),
        is_clearly_violated: clear.iter().any(is_violation),
        has_evidence: all.iter().any(|term| term.outlasted_fault) && !any_deposal(&clear),
        has_clear_evidence: clear.iter().any(|term| term.outlasted_fault) && !any_deposal(&all),
    }
    .needing_a_leader_at_the_end(run)
}

/// Whether frames from fewer than a quorum of nodes can reach `node`, even by way of others.
fn is_cut_off(tick: &Tick, node: usize) -> bool {
    let mut heard = vec![node];
    while let Some(next) =
        tick.all().find(|next| !heard.contains(next) && heard.iter().any(|&relay| tick.hears(relay, *next)))
    {
        heard.push(next);
    }
    heard.len() < tick.quorum()
}

pub fn election_needs_quorum(run: &Run) -> Option<Expectation> {
    let ticks = without_exits(run)?;
    let excused = excused_by_clock(ticks);
    // Lists what nodes answered while still cut off, after they had run cut off for a failover and had said no.
    let answers_after_no = |cases: Cases| {
        let mut answers = Vec::new();
        for node in ticks[0].all() {
            for cut_off in
                intervals(0..ticks.len(), |index| !excused[index] && is_cut_off(&ticks[index], node))
            {
                let ticks = &ticks[cut_off];
                let wait = FAILOVER + usize::from(cases == Cases::OnlyClear);
                let no = ticks.windows(wait + 1).position(|window| {
                    window[wait].answer(node) == Some(false)
                        && window.iter().all(|tick| match cases {
                            Cases::All => tick.is_up(node),
                            Cases::OnlyClear => tick.answer(node).is_some(),
                        })
                });
                let later = no.map_or(&[][..], |start| &ticks[start + wait + 1..]);
                answers.extend(later.iter().filter_map(|tick| tick.answer(node)));
            }
        }
        answers
    };
    let [all, clear] = [Cases::All, Cases::OnlyClear].map(answers_after_no);
    Expectation {
        is_violated: all.contains(&true),
        is_clearly_violated: clear.contains(&true),
        has_evidence: !all.is_empty(),
        has_clear_evidence: !clear.is_empty(),
    }
    .needing_a_leader_at_the_end(run)
}

/// The bound of `recovers` after some faults. After a partition it grows by as long as the faults lasted.
fn recovery_bound(faulty: &[Tick]) -> usize {
    let is_partitioned = |tick: &Tick| tick.all().any(|a| tick.all().any(|b| !tick.hears(a, b)));
    RECOVERY_BOUND + if faulty.iter().any(is_partitioned) { faulty.len() } else { 0 }
}

/// Whether something that recovery requires was missing for longer than `bound` after a heal.
fn fails_to_recover(run: &Run, healed: &[Tick], bound: usize, cases: Cases) -> bool {
    let nodes = healed[0].all();
    let is_clear = cases == Cases::OnlyClear;
    let lasts = |holds: &dyn Fn(&Tick) -> bool| longest(healed, holds) > bound + usize::from(is_clear);
    let is_silent = nodes.clone().any(|node| lasts(&|tick| tick.answer(node).is_none()));
    let has_no_leader = lasts(&|tick| {
        !tick.all().any(|node| acts_as_leader(run, tick, node))
            && (!is_clear || all_running_nodes_answer(tick))
    });
    let has_two_leaders =
        nodes.clone().any(|a| (0..a).any(|b| lasts(&|tick| tick.claims(a) && tick.claims(b))));
    let exits = Vec::from_iter((0..healed.len()).filter(|&index| healed[index].exit.is_some()));
    let keeps_exiting = exits.len() >= 3 && exits[exits.len() - 1] > bound;
    is_silent || has_no_leader || has_two_leaders || keeps_exiting
}

pub fn recovers(run: &Run) -> Option<Expectation> {
    let heals =
        Vec::from_iter(heals(run).into_iter().map(|(healed, faulty)| (healed, recovery_bound(faulty))));
    let fails = |cases| heals.iter().any(|&(healed, bound)| fails_to_recover(run, healed, bound, cases));
    // A pass needs recovery after the last heal, and after each heal that was given the whole bound.
    let each_recovers = |shows_recovery: &dyn Fn(&[Tick]) -> bool| {
        heals.iter().enumerate().all(|(index, &(healed, bound))| {
            let in_time = &healed[..healed.len().min(bound + 1)];
            let is_demanded = index == heals.len() - 1 || healed.len() > bound;
            let has_led = in_time.iter().any(|tick| tick.all().any(|node| acts_as_leader(run, tick, node)));
            !is_demanded || (has_led && shows_recovery(in_time))
        })
    };
    // The latest answers at some moment may come from two consecutive ticks.
    let may_show_recovery = |ticks: &[Tick]| {
        ticks.windows(2).any(|pair| {
            let all_answer = pair[0].all().all(|node| pair.iter().any(|tick| tick.answer(node).is_some()));
            let steady_leaders = pair[0].all().filter(|&node| pair.iter().all(|tick| tick.claims(node)));
            let someone_leads = pair.iter().any(|tick| tick.all().any(|node| tick.claims(node)));
            all_answer && someone_leads && steady_leaders.count() < 2
        })
    };
    let last = run.ticks.last().unwrap();
    let last_answers = Vec::from_iter(last.all().map(|node| recent_answer(run, node)));
    let ends_well = !last_answers.contains(&None)
        && last_answers.iter().filter(|&&answer| answer == Some(true)).count() == 1;
    Expectation {
        is_violated: fails(Cases::All),
        is_clearly_violated: fails(Cases::OnlyClear),
        has_evidence: ends_well && each_recovers(&may_show_recovery),
        has_clear_evidence: agreed_leader(last).is_some()
            && each_recovers(&|ticks| ticks.iter().any(|tick| agreed_leader(tick).is_some())),
    }
    .needing_a_leader_at_the_end(run)
}

pub fn no_unplanned_exits(run: &Run) -> Option<Expectation> {
    let is_violated = run.ticks.iter().enumerate().any(|(index, tick)| match tick.exit {
        None => false,
        Some((_, ExitCause::Signal | ExitCause::Killed | ExitCause::Panic)) => true,
        Some((node, ExitCause::Code)) => {
            run.ticks[..=index].iter().rposition(|tick| !tick.faults.is_empty()).is_none_or(|last_fault| {
                index - last_fault > AFTER_EFFECTS
                    && run.ticks[last_fault + 1..index].iter().any(|tick| tick.answer(node).is_some())
            })
        }
    });
    Expectation {
        is_violated,
        is_clearly_violated: is_violated,
        has_evidence: true,
        has_clear_evidence: true,
    }
    .needing_a_leader_at_the_end(run)
}

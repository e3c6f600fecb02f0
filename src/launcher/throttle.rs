//! Decides how many clusters run at once, from what the first one cost and from what the machine has left. Pure.
//!
//! The first cluster starts alone. Another is let in only if the machine has room for one more of the same. A start
//! can cost far more than a running cluster does, so starts are staggered.

use std::time::{Duration, Instant};

use super::machine::{Reading, Supply};
use crate::model::duration::rounded;

/// The share of the processors' time that is given out. A cgroup that uses up its quota is frozen until the next
/// period, so it is left more to spare.
const MAX_LOAD: f64 = 0.97;
const MAX_LOAD_OF_QUOTA: f64 = 0.85;

const MAX_CLUSTERS_PER_CORE: f64 = 16.0;

/// The clusters together have at most this many threads for each core. Many of them wake at once when a round restarts
/// its nodes, and an average of the queue shows that too late.
const MAX_THREADS_PER_CORE: f64 = 500.0;

/// With more threads than this wanting each processor, the machine is crowded. The threads of a light system wake
/// together for a moment and are soon done, so more of them may. Those of a very heavy one come in long bursts.
const MAX_QUEUE_IF_VERY_HEAVY: f64 = 3.0;
const MAX_QUEUE_IF_HEAVY: f64 = 4.0;
const MAX_QUEUE_IF_LIGHT: f64 = 16.0;

/// The threads, and the load that limits the speed, are averaged over this many windows, since starts come in bursts.
const LONG_WINDOWS: u32 = 4;

/// A system is heavy if its start takes more processor-seconds than this. Such a start is counted at its peak, as so
/// many cores, and not at its average.
const HEAVY_START: f64 = 1.5;
const VERY_HEAVY_START: f64 = 4.0;
const BURST_CORES: f64 = 2.0;

/// A cluster's load grows more slowly than its speed, since clients ask it less often in its own time.
const WEIGHT_EXPONENT: f64 = 0.7;

/// The share of the processors that one fast cluster may take on average. Its bursts take far more.
const MAX_LOAD_OF_ONE: f64 = 0.6;

/// A later cluster may have more nodes than the first, and grows as it runs.
const GROWTH: u64 = 2;

/// The shares of the memory and of the processes that must be free: after a cluster is let in, for the running ones
/// to go on, and for none to be ended at once.
const FREE_TO_START: f64 = 0.15;
const FREE_TO_GO_ON: f64 = 0.1;
const FREE_TO_SURVIVE: f64 = 0.05;

/// The averages cover about as long as a start takes, since a fault that restarts a node costs as much.
const MIN_WINDOW: Duration = Duration::from_millis(300);
const MAX_WINDOW: Duration = Duration::from_secs(10);

/// The clusters at one moment.
#[derive(Clone, Copy)]
pub struct Clusters {
    pub running: usize,
    /// How many of them are not yet ready for their first fault.
    pub starting: usize,
    /// The sum of their [`weight`]s.
    pub weight: f64,
}

/// About how many clusters at real speed load the machine as much as one at this speed does.
pub fn weight(speed: f64) -> f64 {
    speed.powf(WEIGHT_EXPONENT)
}

/// What one cluster has cost while it ran alone.
#[derive(Default)]
struct Cost {
    start_time: Duration,
    /// Processor-seconds.
    start_work: f64,
    /// Whether the figures of the start are complete.
    has_started: bool,
    memory: u64,
    tasks: u64,
    threads: u32,
}

#[derive(Clone, Copy, Default)]
struct Average {
    /// The cores in use.
    load: f64,
    /// The number of clusters, and the sum of their weights.
    running: f64,
    weight: f64,
    /// The threads that want each processor.
    queue: f64,
}

impl Average {
    /// Takes in a sample that covers this `part` of the time that is averaged over.
    fn add(&mut self, sample: Self, part: f64) {
        let toward = |old: &mut f64, new: f64| *old += (new - *old) * part.min(1.0);
        toward(&mut self.load, sample.load);
        toward(&mut self.running, sample.running);
        toward(&mut self.weight, sample.weight);
        toward(&mut self.queue, sample.queue);
    }
}

pub struct Throttle {
    processors: f64,
    quota: Option<f64>,
    ceiling: usize,
    /// The last reading with no cluster running.
    empty: Reading,
    last: Reading,
    /// How many cores other programs use. It is `None` until there are two readings.
    background: Option<f64>,
    /// Averages over one window, and over [`LONG_WINDOWS`].
    recent: Average,
    long: Average,
    cost: Cost,
    /// Whether a second cluster has been seen, after which nothing more is learnt about a single one.
    is_shared: bool,
    relieved: Instant,
}

impl Throttle {
    pub fn new(processors: f64, quota: Option<f64>, reading: Reading) -> Self {
        Self {
            processors,
            quota,
            ceiling: (quota.unwrap_or(processors) * MAX_CLUSTERS_PER_CORE).ceil() as usize,
            empty: reading,
            last: reading,
            background: None,
            recent: Average::default(),
            long: Average::default(),
            cost: Cost::default(),
            is_shared: false,
            relieved: reading.at,
        }
    }

    fn cores(&self) -> f64 {
        self.quota.unwrap_or(self.processors)
    }

    fn max_queue(&self) -> f64 {
        match self.cost.start_work {
            ..=HEAVY_START => MAX_QUEUE_IF_LIGHT,
            ..=VERY_HEAVY_START => MAX_QUEUE_IF_HEAVY,
            _ => MAX_QUEUE_IF_VERY_HEAVY,
        }
    }

    fn window(&self) -> Duration {
        self.cost.start_time.clamp(MIN_WINDOW, MAX_WINDOW)
    }

    /// Takes a new reading, and the clusters that have run since the last.
    pub fn observe(&mut self, reading: Reading, Clusters { running, starting, weight }: Clusters) {
        let last = std::mem::replace(&mut self.last, reading);
        let interval = reading.at - last.at;
        let rate = |now: f64, before: f64| (now - before) / interval.as_secs_f64();
        let charged = reading.charged.zip(last.charged).map_or(0.0, |(now, before)| rate(now, before));
        // What others take of the processors counts only where it leaves us less than the quota.
        let load = (rate(reading.busy, last.busy) - (self.processors - self.cores())).max(charged);
        let part = if self.background.is_some() { interval.div_duration_f64(self.window()) } else { 1.0 };
        let sample = Average { load, running: running as f64, weight, queue: reading.queue };
        self.recent.add(sample, part);
        self.long.add(sample, if self.background.is_some() { part / f64::from(LONG_WINDOWS) } else { 1.0 });
        let background = self.background.map_or(load, |background| background.min(self.recent.load));
        self.background = Some(background);

        self.is_shared |= running > 1;
        if running == 0 {
            self.empty = reading;
        } else if !self.is_shared {
            let cost = &mut self.cost;
            cost.memory = cost.memory.max(self.empty.memory.free.saturating_sub(reading.memory.free));
            cost.tasks = cost.tasks.max(self.empty.tasks.free.saturating_sub(reading.tasks.free));
            cost.threads = cost.threads.max(reading.threads.saturating_sub(self.empty.threads));
            if !cost.has_started {
                cost.start_time += interval;
                cost.start_work += (load - background).max(0.0) * interval.as_secs_f64();
            }
        }
        self.cost.has_started |= running > starting;
    }

    /// How many cores each cluster at real speed has used.
    fn load_of_each(&self, average: Average) -> f64 {
        (average.load - self.background.unwrap_or(0.0)) / average.weight.max(f64::EPSILON)
    }

    /// How many threads want each processor, without those of clusters that have ended. A slow cluster that takes a
    /// fast one's place has as many threads.
    fn queue(&self, running: usize, weight: f64) -> f64 {
        let share_left = (running as f64 / self.long.running).max(weight / self.long.weight);
        self.long.queue * share_left.min(1.0)
    }

    /// Whether one more cluster may start.
    pub fn admits(&self, Clusters { running, starting, weight }: Clusters) -> bool {
        let Some(background) = self.background else { return false };
        if running == 0 || !self.cost.has_started {
            return running == 0;
        }
        let usable = self.cores() * if self.quota.is_some() { MAX_LOAD_OF_QUOTA } else { MAX_LOAD };
        let Cost { start_work, start_time, .. } = self.cost;
        let load_of_start =
            if start_work > HEAVY_START { BURST_CORES } else { start_work / start_time.as_secs_f64() };
        // Busy processors do more with each wake-up, so half of a cluster's load is room enough. A quota is exact.
        let share_of_next = if self.quota.is_some() { 1.0 } else { 0.5 };
        // The clusters that are still starting have not yet taken their part.
        let has_room = |supply: Supply, each: u64| {
            is_above(supply, each * GROWTH * (starting as u64 + 1), FREE_TO_START)
        };
        running < self.ceiling
            && f64::from(self.cost.threads) * (running + 1) as f64 <= self.cores() * MAX_THREADS_PER_CORE
            && background + self.load_of_each(self.recent) * weight * (1.0 + share_of_next / running as f64)
                <= usable
            && (starting == 0 || background + load_of_start * (starting + 1) as f64 <= usable)
            && self.queue(running, weight) * (running + 1) as f64 / (running as f64) < self.max_queue()
            && has_room(self.last.memory, self.cost.memory)
            && has_room(self.last.tasks, self.cost.tasks)
    }

    /// Adjusts the ceiling after a run has ended, while `running` others go on.
    pub fn adjust(&mut self, was_starved: bool, running: usize) {
        if was_starved {
            self.ceiling = self.ceiling.min(running).max(1);
        } else if running + 1 >= self.ceiling {
            self.ceiling = (self.ceiling + 1).min((self.cores() * MAX_CLUSTERS_PER_CORE).ceil() as usize);
        }
    }

    /// The highest speed at which one cluster would leave the processors room for its bursts.
    pub fn affordable_speed(&self) -> f64 {
        (self.cores() * MAX_LOAD_OF_ONE / self.load_of_each(self.long).max(f64::EPSILON))
            .powf(1.0 / WEIGHT_EXPONENT)
    }

    fn has_free(&self, share: f64) -> bool {
        is_above(self.last.memory, 0, share) && is_above(self.last.tasks, 0, share)
    }

    /// Whether a cluster should end after its round. It says so only once in a while, so that the effect can show.
    pub fn wants_fewer(&mut self, Clusters { running, weight, .. }: Clusters) -> bool {
        let is_crowded = self.queue(running, weight) > self.max_queue() || !self.has_free(FREE_TO_GO_ON);
        let is_due = running > 1 && is_crowded && self.last.at - self.relieved > self.window() * 2;
        if is_due {
            self.relieved = self.last.at;
        }
        is_due
    }

    /// Whether a cluster must end now, before the kernel kills a process or refuses a new one. What other programs
    /// have taken is no reason to end the only cluster.
    pub fn is_exhausted(&self, running: usize) -> bool {
        let is_short = |now: Supply, empty: Supply| {
            !is_above(now, 0, FREE_TO_SURVIVE) && (running > 1 || empty.free > now.free.saturating_mul(2))
        };
        is_short(self.last.memory, self.empty.memory) || is_short(self.last.tasks, self.empty.tasks)
    }

    /// Whether one cluster has lately taken nearly all the processor time that there is. A moment's use says nothing.
    pub fn is_saturated_by_one(&self) -> bool {
        self.recent.weight > 0.5 && self.load_of_each(self.recent) > self.cores() * 0.8
    }

    /// Says that one cluster is too much, with what it took and what there is.
    pub fn too_heavy(&self) -> String {
        let (Cost { start_time, start_work, .. }, Reading { memory, tasks, .. }) = (&self.cost, self.empty);
        let taken = |empty: Supply, now: Supply, cost: u64| empty.free.saturating_sub(now.free).max(cost);
        let tasks = match tasks.limit {
            u64::MAX => String::new(),
            _ => {
                let taken = taken(tasks, self.last.tasks, self.cost.tasks);
                format!(", and {taken} of the {} processes and threads that its cgroup had left", tasks.free)
            }
        };
        format!(
            "this system is too heavy for this machine: one cluster took {:.1} of {:.1} cores, {} MiB of the {} MiB of \
             memory that were free{tasks}. Its start took {start_work:.1} s of processor time in {}. Use fewer \
             --nodes, give the programs smaller heaps and caches, or use a larger machine",
            self.load_of_each(self.recent).min(self.cores()),
            self.cores(),
            taken(memory, self.last.memory, self.cost.memory) >> 20,
            memory.free >> 20,
            rounded(*start_time),
        )
    }
}

/// Whether more than `share` of a supply would be free once `more` of it has been taken.
fn is_above(supply: Supply, more: u64, share: f64) -> bool {
    supply.free.saturating_sub(more) as f64 > supply.limit as f64 * share
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What each cluster of a simulated system takes. A start lasts for two seconds.
    #[derive(Clone, Copy)]
    struct System {
        starting_cores: f64,
        cores: f64,
        mebibytes: u64,
        tasks: u64,
        threads: u32,
    }

    const LIGHT: System = System { starting_cores: 0.2, cores: 0.2, mebibytes: 1, tasks: 1, threads: 1 };

    /// Lets clusters in for a minute on two cores, 1000 MiB and 1000 tasks. Returns the most that ran and that started.
    fn simulate(system: System, quota: Option<f64>, background: f64) -> (usize, usize, Throttle) {
        let (step, full) = (Duration::from_millis(50), Supply { limit: 1000, free: 1000 });
        let memory = Supply { limit: 1000 << 20, free: 1000 << 20 };
        let charged = quota.map(|_| 0.0);
        let mut reading =
            Reading { at: Instant::now(), busy: 0.0, charged, queue: 0.0, threads: 90, memory, tasks: full };
        let (mut throttle, mut began, mut most_starting) =
            (Throttle::new(2.0, quota, reading), Vec::new(), 0);
        for tick in 0..1200 {
            let (running, starting) = (began.len(), began.iter().filter(|at| tick - **at < 40).count());
            let load = starting as f64 * system.starting_cores + (running - starting) as f64 * system.cores;
            reading.at += step;
            reading.busy += (load + background).min(2.0) * step.as_secs_f64();
            reading.charged = reading.charged.map(|charged| charged + load * step.as_secs_f64());
            reading.memory.free = memory.free.saturating_sub((running as u64 * system.mebibytes) << 20);
            reading.tasks.free = full.free.saturating_sub(running as u64 * system.tasks);
            reading.threads = 90 + running as u32 * system.threads;
            let clusters = Clusters { running, starting, weight: running as f64 };
            throttle.observe(reading, clusters);
            if throttle.admits(clusters) {
                assert!(running == 0 || tick >= 40, "the first cluster starts alone");
                began.push(tick);
            }
            most_starting = most_starting.max(starting);
        }
        (began.len(), most_starting, throttle)
    }

    #[test]
    fn clusters_are_let_in_until_one_more_would_not_fit() {
        let most = |system, quota, background| simulate(system, quota, background).0;
        assert_eq!(most(LIGHT, None, 0.0), 10);
        assert_eq!(most(LIGHT, None, 1.0), 5);
        assert_eq!(most(LIGHT, Some(1.0), 0.5), 4);
        assert_eq!(most(System { mebibytes: 200, ..LIGHT }, None, 0.0), 3);
        assert_eq!(most(System { threads: 400, ..LIGHT }, None, 0.0), 2);
        assert_eq!(most(System { threads: 4000, ..LIGHT }, None, 0.0), 1);
        assert_eq!(most(System { tasks: 300, ..LIGHT }, None, 0.0), 1);
    }

    #[test]
    fn costly_starts_take_turns() {
        let (running, starting, _) = simulate(System { starting_cores: 1.2, cores: 0.4, ..LIGHT }, None, 0.0);
        assert_eq!((running, starting), (5, 1));
    }

    #[test]
    fn the_threads_of_clusters_that_have_ended_keep_no_other_from_starting() {
        let (.., mut throttle) = simulate(System { starting_cores: 1.2, cores: 0.3, ..LIGHT }, None, 0.0);
        let clusters = |running: usize| Clusters { running, starting: 0, weight: running as f64 };
        let mut reading = Reading { queue: 4.0, ..throttle.last };
        for _ in 0..1200 {
            (reading.at, reading.busy) = (reading.at + Duration::from_millis(50), reading.busy + 0.05);
            throttle.observe(reading, clusters(4));
        }
        assert!(!throttle.admits(clusters(4)) && throttle.admits(clusters(2)));
        assert!(!throttle.admits(Clusters { weight: 2.0, ..clusters(4) }), "slower clusters have as many");
    }

    #[test]
    fn a_cluster_that_leaves_nothing_is_too_heavy() {
        let (running, _, throttle) = simulate(System { cores: 2.0, mebibytes: 980, ..LIGHT }, None, 0.0);
        assert!(throttle.is_exhausted(running) && !simulate(LIGHT, None, 0.0).2.is_exhausted(9));
        assert!(throttle.too_heavy().contains("980 MiB of the 1000 MiB"), "{}", throttle.too_heavy());
    }
}

//! The nodes' work, as bars in their lanes.

use super::encoding::{Layout, Texts, micros, size};
use super::focus::{Focus, Nearest};
use crate::check::{Fate, Jobs};
use crate::history::History;
use crate::model::text::excerpt;

const JOB_BYTES: usize = 400_000;

/// The size of a job without its key.
const ROW_BYTES: usize = 50;

/// Node, start, end, fate, the key as a text, and the line of its beginning.
pub type Bar = (usize, u64, u64, u8, usize, usize);

/// The jobs that are nearest to the focus.
pub fn bars(history: &History, layout: &Layout, focus: &Focus, texts: &mut Texts) -> Vec<Bar> {
    let (jobs, mut nearest, last) = (Jobs::of(history), Nearest::new(JOB_BYTES), history.extent().1);
    for job in &jobs.all {
        let (end, fate) = match job.fate {
            Fate::Done(end) => (end.time, 0),
            Fate::Aborted(abort) => (abort.time, 1),
            Fate::Interrupted(time) => (time, 2),
            Fate::Open => (last, 2),
        };
        nearest.offer(focus.distance(job.begin.time, end), || {
            let key = excerpt(job.key().unwrap_or_default(), 40);
            let cost = ROW_BYTES + size(&key);
            ((job, end, fate, key), cost)
        });
    }
    let bars = nearest.into_items().map(|(job, end, fate, key)| {
        let node = layout.nodes.iter().position(|name| *name == job.node().as_str()).unwrap_or(0);
        (node, micros(job.begin.time), micros(end), fate, texts.intern(&key), job.begin.line)
    });
    bars.collect()
}

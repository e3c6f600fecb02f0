//! How a pool comes up: after which others, with what set-up, and when it counts as ready.

use std::ops::Range;

use super::pool::Pool;
use super::requests::Requests;
use super::{Request, file};
use crate::model::text;
use crate::source::{ConfigError, Source};

#[derive(Debug)]
pub struct Stage {
    /// The positions of the pool's nodes.
    pub members: Range<usize>,
    /// The stages that must be ready before this one begins, by number.
    pub after: Vec<usize>,
    /// Each must succeed once, on any of the nodes.
    pub setup: Vec<Request>,
    /// Then this must, on each.
    pub ready: Option<Request>,
}

impl Stage {
    /// One for each pool. `everyone` makes requests to all their nodes.
    pub(super) fn all(
        pools: &[Pool],
        everyone: &Requests,
        probe: &file::Probe,
    ) -> Result<Vec<Self>, ConfigError> {
        let mut stages: Vec<Self> = Vec::new();
        for pool in pools {
            let first = stages.last().map_or(0, |stage| stage.members.end);
            let members = first..first + usize::from(pool.size);
            let requests = Requests { members: everyone.members[members.clone()].to_vec(), ..*everyone };
            stages.push(Self {
                members,
                after: predecessors(everyone.source, pool, pools)?,
                setup: pool.setup.iter().map(|step| requests.setup(step)).collect::<Result<_, _>>()?,
                ready: pool.ready.map(|ready| requests.ready(ready, probe)).transpose()?.flatten(),
            });
        }
        let mut begun = Vec::new();
        let can_begin = |begun: &[usize], at: &usize| {
            !begun.contains(at) && stages[*at].after.iter().all(|other| begun.contains(other))
        };
        while let Some(next) = (0..stages.len()).find(|at| can_begin(&begun, at)) {
            begun.push(next);
        }
        let stuck = (0..pools.len()).filter(|at| !begun.contains(at)).find_map(|at| pools[at].after.as_ref());
        match stuck {
            Some(after) => Err(everyone
                .source
                .error_at(after.span(), "pools wait for each other in a circle; take one out of an `after`")),
            None => Ok(stages),
        }
    }
}

fn predecessors(source: &Source, pool: &Pool, pools: &[Pool]) -> Result<Vec<usize>, ConfigError> {
    let number = |name: &String| {
        pools.iter().position(|pool| pool.name() == name).ok_or_else(|| {
            format!("there is no pool `{name}`; {}", text::suggest(name, pools.iter().map(Pool::name)))
        })
    };
    pool.after.iter().flat_map(|names| names.get_ref()).map(|name| source.take(name, number)).collect()
}

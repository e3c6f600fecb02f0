//! The digest of a hunt. Its stories are in the reports of the runs that it kept.

use super::{Find, Hunt, Tally};
use crate::check::Verdict;
use crate::model::{Property, text};
use crate::report::{Digest, Entry, Expectation};

impl Digest {
    pub fn of_hunt(hunt: &Hunt) -> Self {
        let sought = &hunt.sought;
        let entry = |(name, tally): (&String, &Tally)| {
            let property: Property = name.parse().ok()?;
            let find = hunt.finds.iter().find(|find| find.property == *name);
            let words = find.map_or_else(|| tally.words(), |find| text::excerpt(&find.summary, 1000));
            Some(Entry {
                name: property.name(),
                terms: name.clone(),
                meaning: property.meaning(),
                promised: tally.promised,
                matters: true,
                verdict: tally.verdict().name(),
                reason: Some(words),
                reasoning: "",
                aside: None,
                episodes: Vec::new(),
                count: 0,
            })
        };
        let expectation = sought.expect.as_ref().and_then(|name| {
            let verdict = hunt.properties.get(name)?.verdict();
            // What one shard has found stands, whatever became of the others.
            let doubt = if verdict == Verdict::Violated { hunt.staleness() } else { hunt.shortfall() };
            let mut expectation = Expectation::of(name.parse().ok()?, verdict, doubt.is_none());
            if let Some(doubt) = doubt {
                expectation.words = format!("{name} was expected to be violated, but {doubt}");
            }
            Some(expectation)
        });
        let finds = hunt.finds.iter().flat_map(Find::lines).map(|line| line.trim().to_owned());
        let class = [Some(&sought.workload), sought.variant.as_ref()].into_iter().flatten();
        Self {
            title: text::excerpt(&hunt.title(), 300),
            class: Vec::from_iter(class.map(String::as_str).chain(["hunt"])).join("."),
            verdict: hunt.verdict().name(),
            conclusion: hunt.conclusion(),
            outcome: expectation.as_ref().map_or(hunt.verdict(), |expectation| expectation.outcome),
            expectation,
            doubt: hunt.doubt(),
            command: text::command(&hunt.command),
            is_run: true,
            is_hunt: true,
            properties: hunt.properties.iter().filter_map(entry).collect(),
            unchecked: Vec::new(),
            counts: hunt.counts(),
            notes: finds.chain(hunt.notes()).collect(),
            seconds: hunt.covered.time_ns as f64 / 1e9,
            failovers: hunt.covered.failovers,
            faults: hunt.covered.faults.values().fold(0, |sum, count| count.saturating_add(sum)),
        }
    }
}

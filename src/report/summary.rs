//! The result for a terminal. All text from the history passes through [`printable`] here.

use std::time::Duration;

use console::{Style, style};

use super::notes::{self, Remark};
use super::timeline::{self, Actor};
use crate::check::{Finding, Findings, Measures, Outcome, Verdict, Violation};
use crate::history::History;
use crate::model::duration::{exact, length, moment};
use crate::model::text::{counted, listed, printable};
use crate::model::{Promises, Property};

const MOST_VIOLATIONS: usize = 3;
const MOST_REMARKS_OF_A_KIND: usize = 3;
const MOST_TIMELINE_ENTRIES: usize = 16;

/// The result for people, ending with the overall verdict and a newline. It is coloured only if
/// standard output is a terminal that wants colour.
pub fn summary(history: &History, findings: &Findings) -> String {
    let (promised, others): (Vec<_>, Vec<_>) =
        findings.properties.iter().partition(|finding| finding.promised);
    let sections = [
        ("Promised", promised.iter().flat_map(|finding| promise(finding, findings)).collect()),
        ("Not promised, so no part of the verdict", others.into_iter().flat_map(observation).collect()),
        ("Timeline", story(history, findings)),
        ("Counts", counts(history, &findings.measures)),
        ("Notes", remarks(&notes::remarks(history, findings))),
    ];
    let mut text = format!("{}\n", style(printable(&title(history))).bold());
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{}\n", style(heading).bold());
        text.extend(lines.iter().map(|line| format!("  {line}\n")));
    }
    format!("{text}\n{}\n", conclusion(findings))
}

fn title(history: &History) -> String {
    let Some(run) = &history.setup.run else { return history.path.display().to_string() };
    let variant = run.variant.as_ref().map(|variant| format!(" ({variant})")).unwrap_or_default();
    let nodes = counted(history.setup.nodes.len(), "node");
    let speed =
        run.speed.map(|speed| format!(", speed {speed} (times are the cluster's)")).unwrap_or_default();
    format!("{}{variant} on {nodes}, nemesis {}, seed {}{speed}", run.workload, run.plan, run.seed)
}

fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Passed => Style::new().green(),
        Verdict::Violated => Style::new().red().bold(),
        Verdict::Inconclusive => Style::new().yellow(),
    }
}

/// The first column of a property's lines.
fn column(word: &str) -> String {
    format!("{word:<13}")
}

fn promise(finding: &Finding, findings: &Findings) -> Vec<String> {
    let verdict = finding.outcome.verdict();
    let name = with_terms(finding.property, &findings.promises);
    let mut lines = vec![format!("{} {name}", colour(verdict).apply_to(column(verdict.name())))];
    match &finding.outcome {
        // A doubt about the whole run is given once, at the end.
        Outcome::Inconclusive(reason) if Some(reason) != findings.reason().as_ref() => {
            lines.push(format!("    {}", printable(reason)));
        }
        outcome => lines.extend(evidence(outcome.violations(), MOST_VIOLATIONS)),
    }
    lines
}

fn with_terms(property: Property, promises: &Promises) -> String {
    match promises.bound(property) {
        Some(bound) => format!("{} = {}", property.name(), as_written(bound)),
        None if promises.covers_all(property) => format!("{} = all", property.name()),
        None => property.name().to_owned(),
    }
}

/// A bound without loss, and in one unit where one would use one: `1.5s`, not `1s 500ms`.
fn as_written(bound: Duration) -> String {
    let is_whole_minutes = bound.subsec_nanos() == 0 && bound.as_secs().is_multiple_of(60);
    if is_whole_minutes { exact(bound) } else { format!("{bound:?}") }
}

/// A property that nobody promised, in words that accuse nobody.
fn observation(finding: &Finding) -> Vec<String> {
    let violations = finding.outcome.violations();
    let word = if violations.is_empty() { "held" } else { "did not hold" };
    let aside = match finding.property {
        Property::OneLeaderAtATime if !violations.is_empty() => {
            " (normal in most systems: a deposed leader takes a while to find out)"
        }
        _ => "",
    };
    let mut lines = vec![format!("{} {}{aside}", column(word), finding.property.name())];
    lines.extend(evidence(violations, 1));
    lines
}

fn evidence(violations: &[Violation], most: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for violation in violations.iter().take(most) {
        let mut proof = format!("proof: {}", line_numbers(&violation.lines));
        if let [first, .., last] = violation.instances[..] {
            proof +=
                &format!("; {} operations show it, from line {first} to {last}", violation.instances.len());
        }
        lines.push(format!("    {}", printable(&violation.summary)));
        lines.push(format!("      {}", style(proof).dim()));
    }
    if violations.len() > most {
        lines.push(format!("    and {}", counted(violations.len() - most, "more episode")));
    }
    lines
}

fn line_numbers(lines: &[usize]) -> String {
    format!("history line{} {}", if lines.len() == 1 { "" } else { "s" }, listed(lines, 9))
}

/// The start of the timeline, or the part that leads up to the first violation.
fn story(history: &History, findings: &Findings) -> Vec<String> {
    let entries = timeline::entries(history, findings);
    let focus = entries.iter().position(|entry| entry.by == Actor::Check).unwrap_or(0);
    let start = focus
        .saturating_sub(MOST_TIMELINE_ENTRIES * 2 / 3)
        .min(entries.len().saturating_sub(MOST_TIMELINE_ENTRIES));
    let end = entries.len().min(start + MOST_TIMELINE_ENTRIES);
    let left_out = |count, which| (count > 0).then(|| format!("{:>9}  {}", "…", counted(count, which)));
    let shown = entries[start..end].iter().map(|entry| {
        let (indent, look) = match entry.by {
            Actor::Nemesis => ("", Style::new().cyan()),
            Actor::Cluster => ("  ", Style::new()),
            Actor::Check => ("  ", colour(Verdict::Violated)),
        };
        format!("{:>9}  {indent}{}", moment(entry.time), look.apply_to(printable(&entry.text)))
    });
    left_out(start, "earlier event")
        .into_iter()
        .chain(shown)
        .chain(left_out(entries.len() - end, "later event"))
        .collect()
}

fn counts(history: &History, measures: &Measures) -> Vec<String> {
    let mut times = measures.failover_times();
    times.sort_unstable();
    let took = match times[..] {
        [] => String::new(),
        [only] if measures.failovers() == 1 => format!(" ({})", length(only)),
        [only] => format!(" (one was timed: {})", length(only)),
        [.., longest] => {
            format!(" (median {}, longest {})", length(times[(times.len() - 1) / 2]), length(longest))
        }
    };
    let (elections, failovers) =
        (counted(measures.elections.len(), "election"), counted(measures.failovers(), "failover"));
    let burnt = measures.burnt_epochs.map(|count| format!(", {} burnt", counted(count, "epoch")));
    let mut lines = vec![
        format!("{} in {}", counted(measures.probes, "probe"), length(measures.duration)),
        format!("{elections}, {failovers}{took}{}", burnt.unwrap_or_default()),
    ];
    if let Some((none, two)) = measures.leaderless.zip(measures.contested) {
        let [none, two] = [none, two].map(|time| if time == 0 { "no time".into() } else { length(time) });
        lines.push(format!("{none} without a leader, {two} with two"));
    }
    if history.setup.run.is_some() {
        lines.push(format!(
            "{} landed, {} did not",
            counted(measures.faults_landed, "fault"),
            measures.faults_not_landed
        ));
    }
    if let Some(packets) = &measures.packets {
        let lost = (packets.lost > 0).then(|| format!(", {} lost by the harness", packets.lost));
        let forwarded = counted(packets.forwarded as usize, "packet");
        lines.push(format!("{forwarded} forwarded, {} dropped{}", packets.dropped, lost.unwrap_or_default()));
    }
    let writes = &measures.writes;
    if writes.acknowledged + writes.failed + writes.unknown > 0 {
        // Without a final read nobody has looked.
        let lost = if history.clients.final_reads.is_empty() {
            String::new()
        } else {
            format!(", {} lost", writes.lost)
        };
        let acknowledged = counted(writes.acknowledged, "write");
        lines.push(format!(
            "{acknowledged} acknowledged, {} failed, {} unknown{lost}",
            writes.failed, writes.unknown
        ));
    }
    if !measures.redirects.is_empty() {
        let counts = measures.redirects.iter().map(|(kind, count)| format!("{count} {}", kind.name()));
        lines.push(format!("routed writes were turned away: {}", listed(counts, 5)));
    }
    lines
}

fn remarks(remarks: &[Remark]) -> Vec<String> {
    let mut lines = Vec::new();
    for alike in remarks.chunk_by(|a, b| a.kind == b.kind) {
        for remark in alike.iter().take(MOST_REMARKS_OF_A_KIND) {
            let line = remark.line.map(|line| format!(" ({})", line_numbers(&[line]))).unwrap_or_default();
            lines.push(format!("{}{}", printable(&remark.text), style(line).dim()));
        }
        if alike.len() > MOST_REMARKS_OF_A_KIND {
            lines.push(format!("  and {} more like these", alike.len() - MOST_REMARKS_OF_A_KIND));
        }
    }
    lines
}

fn conclusion(findings: &Findings) -> String {
    let verdict = findings.verdict();
    let names = findings.promised_with(verdict);
    let why = match (verdict, &findings.doubt) {
        (Verdict::Passed, _) if names.len() == 1 => "the promise held".to_owned(),
        (Verdict::Passed, _) if names.len() == 2 => "both promises held".to_owned(),
        (Verdict::Passed, _) => format!("all {} promises held", names.len()),
        (Verdict::Violated, _) => names.join(", "),
        (Verdict::Inconclusive, Some(doubt)) => printable(doubt),
        (Verdict::Inconclusive, None) => format!("too little evidence for {}", names.join(", ")),
    };
    format!("{}: {why}", colour(verdict).bold().apply_to(verdict.name().to_uppercase()))
}

//! The result for a terminal. All text from the history passes through [`printable`] here.

use console::{Style, style};

use super::advice::advice;
use super::anomaly::anomaly_in;
use super::notes::{self, ReportNote};
use super::timeline::{self, Actor};
use super::{sentences, sources, story};
use crate::check::{Finding, Findings, Outcome, Verdict};
use crate::history::History;
use crate::model::Property;
use crate::model::duration::format_moment;
use crate::model::text::{counted, listed, printable};

const MAX_VIOLATIONS: usize = 3;
const MAX_OPERATIONS: usize = 8;
const MAX_NOTES_PER_KIND: usize = 3;
const MAX_EVENTS: usize = 16;

/// The summary ends with the overall verdict and a newline. It is coloured only if standard output wants colour.
pub fn summary(history: &History, findings: &Findings) -> String {
    let promised = findings.properties.iter().filter(|finding| finding.promised);
    let others = findings.properties.iter().filter(|finding| !finding.promised);
    let sections = [
        ("Promised", promised.flat_map(|it| promise(it, history, findings)).collect()),
        (
            "Also observed (not promised, so no part of the verdict)",
            others.flat_map(|it| observation(it, history, findings)).collect(),
        ),
        ("Timeline", timeline_excerpt(history, findings)),
        ("Counts", sentences::counts(history, findings)),
        ("Notes", notes::abridge(&notes::notes(history, findings), MAX_NOTES_PER_KIND, "  ", note)),
    ];
    lay_out(&sentences::title(history), &sections, findings.verdict(), &sentences::conclusion(findings))
}

/// Lays out a title, the sections that have lines, and the verdict. The lines must be printable already.
pub fn lay_out(title: &str, sections: &[(&str, Vec<String>)], verdict: Verdict, why: &str) -> String {
    let mut text = format!("{}\n", style(printable(title)).bold());
    for (heading, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{}\n", style(heading).bold());
        text.extend(lines.iter().map(|line| format!("  {line}\n")));
    }
    let verdict = colour(verdict).bold().apply_to(verdict.name().to_uppercase());
    format!("{text}\n{verdict}: {}\n", printable(why))
}

/// The first column of a promise's line.
pub fn badge(verdict: Verdict) -> String {
    colour(verdict).apply_to(format!("{:<13}", verdict.name())).to_string()
}

fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Passed => Style::new().green(),
        Verdict::Violated => Style::new().red().bold(),
        Verdict::Inconclusive => Style::new().yellow(),
    }
}

fn promise(finding: &Finding, history: &History, findings: &Findings) -> Vec<String> {
    let name = printable(&sentences::with_terms(finding.property, &findings.promises));
    let details = match &finding.outcome {
        // A reason that applies to the whole run is given once, at the end.
        Outcome::Inconclusive(reason) if Some(reason) != findings.reason().as_ref() => {
            vec![format!("    {}", printable(reason))]
        }
        _ => evidence(finding, history, findings, MAX_VIOLATIONS),
    };
    let scope = scope_suffix(sentences::scope(finding, history, findings));
    [vec![format!("{} {name}{scope}", badge(finding.outcome.verdict()))], details].concat()
}

/// The end of the line of a promise whose pass needs a word on what it covers.
pub fn scope_suffix(scope: Option<&str>) -> String {
    scope.map(|scope| format!(" ({scope})")).unwrap_or_default()
}

/// Reports a property that nobody promised by what was seen, and not as a result that could be taken for a failure.
fn observation(finding: &Finding, history: &History, findings: &Findings) -> Vec<String> {
    let (name, is_seen) = (finding.property.name(), !finding.outcome.violations().is_empty());
    let is_expected = history.setup.run.as_ref().is_some_and(|run| run.expect.as_deref() == Some(name));
    let caveat = match is_seen {
        true if is_expected => ", as expected".to_owned(),
        true => sentences::prefixed(", which is ", sentences::caveat(finding.property)),
        false => String::new(),
    };
    let result = if is_seen { "seen" } else { "not seen" };
    let line =
        format!("{result:<13} {} ({}){caveat}", anomaly_in(findings, finding.property), printable(name));
    [vec![line], evidence(finding, history, findings, 1)].concat()
}

fn evidence(finding: &Finding, history: &History, findings: &Findings, limit: usize) -> Vec<String> {
    let (violations, mut lines) = (finding.outcome.violations(), Vec::new());
    for violation in violations.iter().take(limit) {
        lines.push(format!("    {}", printable(&violation.summary)));
        if finding.property == Property::Linearizable {
            lines.extend(last_operations(history, &violation.lines));
        }
        let mut proof = format!("proof: {}", line_numbers(&violation.lines));
        if let all @ [first, .., last] = &violation.instances[..] {
            proof += &format!("; {} lines show it, from line {first} to {last}", all.len());
        }
        lines.push(format!("      {}", style(proof).dim()));
        for (node, log) in sources::last_log_lines(history, violation) {
            lines.push(format!("      the last lines from {}:", printable(&node)));
            lines.extend(log.iter().map(|line| format!("        | {}", printable(line))));
        }
    }
    if violations.len() > limit {
        lines.push(format!("    and {}", counted(violations.len() - limit, "more episode")));
    }
    lines.extend(advice(finding, findings).map(|advice| format!("    {advice}")));
    lines
}

/// The last operations on these sorted lines, each with the time for which it was in flight.
fn last_operations(history: &History, lines: &[usize]) -> Vec<String> {
    let calls =
        Vec::from_iter(history.clients.calls.iter().filter(|it| lines.binary_search(&it.line).is_ok()));
    let rows = calls[calls.len().saturating_sub(MAX_OPERATIONS)..].iter().map(|call| {
        let (sent, ended) = (format_moment(call.invoked), format_moment(call.completed));
        let text = printable(&story::operation(history, call));
        format!("      {sent:>9} to {ended:>9}  {text} {}", style(format!("(line {})", call.line)).dim())
    });
    rows.collect()
}

fn line_numbers(lines: &[usize]) -> String {
    format!("history line{} {}", if lines.len() == 1 { "" } else { "s" }, listed(lines, 9))
}

/// The part of the timeline that leads up to the first violation, or its start if there is none.
fn timeline_excerpt(history: &History, findings: &Findings) -> Vec<String> {
    let events = timeline::events(history, findings);
    let focus = events.iter().position(|(_, actor, _)| *actor == Actor::Checker).unwrap_or(0);
    let start = focus.saturating_sub(MAX_EVENTS * 2 / 3).min(events.len().saturating_sub(MAX_EVENTS));
    let end = events.len().min(start + MAX_EVENTS);
    let omitted = |count, noun| (count > 0).then(|| format!("{:>9}  {}", "…", counted(count, noun)));
    let mut lines = Vec::from_iter(omitted(start, "earlier event"));
    for (time, actor, text) in &events[start..end] {
        let (indent, style) = match actor {
            Actor::Nemesis => ("", Style::new().cyan()),
            Actor::Cluster => ("  ", Style::new()),
            Actor::Checker => ("  ", colour(Verdict::Violated)),
        };
        lines.push(format!("{:>9}  {indent}{}", format_moment(*time), style.apply_to(printable(text))));
    }
    lines.extend(omitted(events.len() - end, "later event"));
    lines
}

fn note(note: &ReportNote) -> String {
    let line = note.line.map(|line| format!(" (history line {line})")).unwrap_or_default();
    format!("{}{}", printable(&note.text), style(line).dim())
}

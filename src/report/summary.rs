//! The result for a terminal. All text from the history passes through [`printable`] here.

use console::{Style, style};

use super::notes::{self, Remark};
use super::timeline::{self, Actor};
use super::words::{self, counts, title, with_terms};
use super::{sources, story};
use crate::check::{Finding, Findings, Outcome, Verdict, Violation};
use crate::history::{Call, History};
use crate::model::Property;
use crate::model::duration::moment;
use crate::model::text::{counted, listed, printable};

const MOST_VIOLATIONS: usize = 3;
const MOST_OPERATIONS: usize = 8;
const MOST_REMARKS_OF_A_KIND: usize = 3;
const MOST_TIMELINE_ENTRIES: usize = 16;

/// The result for people, ending with the overall verdict and a newline. It is coloured only if
/// standard output is a terminal that wants colour.
pub fn summary(history: &History, findings: &Findings) -> String {
    let (promised, others): (Vec<_>, Vec<_>) =
        findings.properties.iter().partition(|finding| finding.promised);
    let sections = [
        ("Promised", promised.iter().flat_map(|finding| promise(finding, history, findings)).collect()),
        (
            "Not promised, so no part of the verdict",
            others.into_iter().flat_map(|finding| observation(finding, history)).collect(),
        ),
        ("Timeline", story(history, findings)),
        ("Counts", counts(history, &findings.measures)),
        ("Notes", remarks(&notes::remarks(history, findings))),
    ];
    lay_out(&title(history), sections, findings.verdict(), &words::conclusion(findings))
}

/// A title, those sections that have lines, and the verdict. The lines must be printable already.
pub fn lay_out<'a>(
    title: &str,
    sections: impl IntoIterator<Item = (&'a str, Vec<String>)>,
    verdict: Verdict,
    why: &str,
) -> String {
    let mut text = format!("{}\n", style(printable(title)).bold());
    for (heading, lines) in sections.into_iter().filter(|(_, lines)| !lines.is_empty()) {
        text += &format!("\n{}\n", style(heading).bold());
        text.extend(lines.iter().map(|line| format!("  {line}\n")));
    }
    format!(
        "{text}\n{}: {}\n",
        colour(verdict).bold().apply_to(verdict.name().to_uppercase()),
        printable(why)
    )
}

/// The first column of a promise's line.
pub fn badge(verdict: Verdict) -> String {
    colour(verdict).apply_to(column(verdict.name())).to_string()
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

fn promise(finding: &Finding, history: &History, findings: &Findings) -> Vec<String> {
    let verdict = finding.outcome.verdict();
    let name = with_terms(finding.property, &findings.promises);
    let mut lines = vec![format!("{} {name}", badge(verdict))];
    match &finding.outcome {
        // A doubt about the whole run is given once, at the end.
        Outcome::Inconclusive(reason) if Some(reason) != findings.reason().as_ref() => {
            lines.push(format!("    {}", printable(reason)));
        }
        _ => lines.extend(evidence(finding, history, MOST_VIOLATIONS)),
    }
    lines
}

/// A property that nobody promised, in words that accuse nobody.
fn observation(finding: &Finding, history: &History) -> Vec<String> {
    let violations = finding.outcome.violations();
    let word = if violations.is_empty() { "held" } else { "did not hold" };
    let is_expected =
        history.setup.run.as_ref().is_some_and(|run| run.expect.as_deref() == Some(finding.property.name()));
    let aside = if is_expected { Some("as expected") } else { words::aside(finding.property) }
        .filter(|_| !violations.is_empty());
    let aside = aside.map(|aside| format!(" ({aside})")).unwrap_or_default();
    let mut lines = vec![format!("{} {}{aside}", column(word), finding.property.name())];
    lines.extend(evidence(finding, history, 1));
    lines
}

fn evidence(finding: &Finding, history: &History, most: usize) -> Vec<String> {
    let (violations, mut lines) = (finding.outcome.violations(), Vec::new());
    for violation in violations.iter().take(most) {
        let mut proof = format!("proof: {}", line_numbers(&violation.lines));
        if let [first, .., last] = violation.instances[..] {
            proof +=
                &format!("; {} operations show it, from line {first} to {last}", violation.instances.len());
        }
        lines.push(format!("    {}", printable(&violation.summary)));
        if finding.property == Property::Linearizable {
            lines.extend(operations(history, violation));
        }
        lines.push(format!("      {}", style(proof).dim()));
        for (node, log) in sources::last_log_lines(history, violation) {
            lines.push(format!("      the last lines from {}:", printable(&node)));
            lines.extend(log.iter().map(|line| format!("        | {}", printable(line))));
        }
    }
    if violations.len() > most {
        lines.push(format!("    and {}", counted(violations.len() - most, "more episode")));
    }
    lines
}

/// The last operations of a proof, each with when it was in flight.
fn operations(history: &History, violation: &Violation) -> Vec<String> {
    let calls = history.clients.calls.iter().filter(|call| violation.lines.binary_search(&call.line).is_ok());
    let calls = Vec::from_iter(calls);
    let row = |call: &&Call| {
        let (sent, ended) = (moment(call.invoked), moment(call.completed));
        let words = printable(&story::operation(history, call));
        format!("      {sent:>9} to {ended:>9}  {words} {}", style(format!("(line {})", call.line)).dim())
    };
    calls[calls.len().saturating_sub(MOST_OPERATIONS)..].iter().map(row).collect()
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

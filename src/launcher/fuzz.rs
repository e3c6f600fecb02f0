//! Any bytes as the requests of a client of `dethrone serve`, or as the output of an external checker.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use futures_util::FutureExt;

use super::{checkers, serve};
use crate::history::CheckVerdict;
use crate::nemesis::read_step;
use crate::plan::{Plan, Validator};
use crate::source::Source;
use crate::workload::Workload;

/// The steps that are accepted must load from the plan that the run saves.
pub fn served_requests(bytes: &[u8], workload: &Workload) {
    let mut validator = Validator::new(workload);
    let steps = serve::requests(bytes).flat_map(|request| read_step(request?, &mut validator, |_| None));
    let steps = Vec::from_iter(steps);
    if !steps.is_empty() {
        let saved = String::from_iter(steps.iter().map(|step| format!("[[step]]\n{}\n", step.text("\n"))));
        let plan = Plan::load(&Source::from_text("saved", saved), workload, 0).expect("the saved plan loads");
        assert_eq!(plan.rounds[0].steps, steps);
    }
}

/// A checker that has failed never passes, and its exit code changes no other verdict.
pub fn checker_output(bytes: &[u8]) {
    let line = checkers::last_line(Some(bytes)).now_or_never().expect("no read waits").expect("it is short");
    let [clean, failed] = [0, 1 << 8].map(|status| {
        checkers::verdict(&line, &line, ExitStatus::from_raw(status)).ok().map(|it| it.verdict)
    });
    assert_eq!(failed, clean.filter(|verdict| *verdict != CheckVerdict::Passed));
}

//! Plays the steps that a client of `dethrone serve` sends, one by one, as a single round.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::context::{Nemesis, Scope};
use super::round::{Incomplete, RoundExecutor};
use crate::fault::{Fault, FaultKind, Length};
use crate::history::{Note, RoundStart};
use crate::journal::{Message, Response};
use crate::plan::{Control, Step, Validator};

impl Nemesis<'_> {
    /// Answers requests until there are no more, and heals the cluster. Returns how long that took. `obstacle` says
    /// why the nodes cannot take a fault.
    pub async fn serve(
        &mut self,
        mut next_request: impl AsyncFnMut() -> Option<Value>,
        obstacle: impl Fn(&Fault) -> Option<String>,
    ) -> Result<Duration> {
        let (journal, mut validator) = (self.journal, Validator::new(self.workload));
        let note = "The steps that a client asked for".to_owned();
        journal.note(Note::Round(RoundStart { index: Some(0), note }));
        let save = |step: &Step| journal.send(Message::Step(format!("\n[[step]]\n{}\n", step.text("\n"))));
        // The saved plan sleeps for as long as the client took between its steps.
        let save_pause = |since| {
            let millis = journal.clock.since(since).as_millis() as u64;
            save(&Control::Sleep { sleep: Length::Time(Duration::from_millis(millis.max(1))) }.into());
        };
        let (began, mut idle_since) = (journal.clock.now(), journal.clock.now());
        let mut executor = RoundExecutor::new(self, 0);
        while let Some(request) = next_request().await {
            let response = match read_step(request, &mut validator, &obstacle) {
                Ok(step) => {
                    save_pause(idle_since);
                    save(&step);
                    let response = play(&mut executor, &step).await?;
                    idle_since = journal.clock.now();
                    response
                }
                Err(error) => Response { error: Some(error), ..Response::default() },
            };
            journal.send(Message::Response(response));
        }
        save_pause(idle_since);
        executor.outlast_stop_bound().await;
        self.heal_every_fault(Scope::All).await?;
        Ok(journal.clock.since(began))
    }
}

pub fn read_step(
    request: Value,
    validator: &mut Validator,
    obstacle: impl Fn(&Fault) -> Option<String>,
) -> Result<Step, String> {
    let keys = serde_json::from_value(request)
        .map_err(|_| "a step has no nulls; leave out what it does not need")?;
    let step = Step::read(keys).map_err(|error| error.to_string())?;
    // A refused step must leave no name behind.
    let mut next = validator.clone();
    next.step(&step).map_err(|error| error.to_string())?;
    let lack = next.unmet_need.take().map(|(_, why)| why);
    let moves = step.fault().is_some_and(|fault| fault.kind() == FaultKind::AddressChange);
    let lack =
        lack.or(moves.then(|| "a served cluster keeps its addresses; put this step in a plan".to_owned()));
    lack.or_else(|| obstacle(step.fault()?)).map_or(Ok(()), Err)?;
    *validator = next;
    Ok(step)
}

async fn play(executor: &mut RoundExecutor<'_, '_>, step: &Step) -> Result<Response> {
    let journal = executor.nemesis.journal;
    let landed = || journal.with_observer(|observer, _| observer.counts.faults);
    let before = landed();
    let (nodes, error) = match executor.step(step).await {
        Ok(nodes) | Err(Incomplete::NoChange(nodes)) => (nodes, None),
        Err(Incomplete::NoTarget(why) | Incomplete::Unmet(why)) => (Vec::new(), Some(why)),
        Err(Incomplete::Fatal(error)) => return Err(error),
    };
    Ok(Response { error, nodes, landed: step.fault().map(|_| landed() > before) })
}

//! What a node's agent answers: a command that it runs there, and the lines that a program has printed.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Call, NoReply};
use crate::agent::protocol::{Answer, Request};
use crate::workload::{Reply, Watch};

pub async fn exec(words: &[String], call: &Call<'_>) -> Result<Reply, NoReply> {
    let program = call.member().errand(call.request.purpose, words.to_vec());
    let limit = call.request.timeout.div_f64(call.shared.workload.speed);
    match call.shared.remotes[call.position]
        .ask(program, limit, call.room())
        .await
        .map_err(NoReply::unhelped)?
    {
        Answer::Printed { status, stdout_base64, stderr } => Ok(Reply::exec(
            status,
            &BASE64_STANDARD.decode(stdout_base64).map_err(NoReply::garbled)?,
            &stderr,
        )),
        Answer::Flood => Err(NoReply::too_large(call.room())),
        Answer::Killed => Err(NoReply::lost("the command was killed before it ended")),
    }
}

/// Adds to `passed` the lines that came and went since the `known` ones.
pub async fn recall(
    known: &mut Option<u64>,
    passed: &mut Vec<Reply>,
    watch: &Watch,
    call: &Call<'_>,
) -> Result<Reply, NoReply> {
    let workload = &call.shared.workload;
    let order = Request::LogQuery {
        watch: watch.clone(),
        known: known.take(),
        grace: workload.silence().div_f64(workload.speed),
    };
    let effect =
        call.shared.remotes[call.position].order_for_client(order).await.map_err(NoReply::unhelped)?;
    let told = effect.log_matches.ok_or_else(|| NoReply::garbled("the agent recalled nothing"))?;
    *known = Some(told.count);
    passed.extend(told.passed.iter().map(|line| Reply::log(line, &watch.pattern)));
    told.present.map(|line| Reply::log(&line, &watch.pattern)).map_err(NoReply::unsent)
}

//! The HTTP API for clients. 409 means that a request had, and will have, no effect; 503 means that it may have.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use openraft::LeaderId;
use serde_json::{Value, json};

use crate::store::{Command, Store};
use crate::{NodeId, Raft};

type Refusal = (StatusCode, String);
type Reply = Result<Json<Value>, Refusal>;

pub fn router(raft: Raft, store: Store) -> Router {
    Router::new()
        .route("/status", get(status))
        .route("/items", get(list).post(add))
        .route("/registers/{key}", get(read).put(put))
        .route("/campaign", post(campaign))
        .with_state((raft, store))
}

async fn status(State((raft, _)): State<(Raft, Store)>) -> Reply {
    // One call returns both, so a role is never paired with the epoch of another moment.
    let view = raft.with_raft_state(|state| (state.server_state, *state.vote_ref().leader_id()));
    let (role, leader) = view.await.map_err(unknown)?;
    Ok(Json(json!({ "role": role, "epoch": epoch(leader) })))
}

async fn add(State((raft, _)): State<(Raft, Store)>, body: String) -> Reply {
    propose(raft, Command::Add(number(&body)?)).await
}

async fn put(State((raft, _)): State<(Raft, Store)>, Path(key): Path<String>, body: String) -> Reply {
    propose(raft, Command::Put { key, value: number(&body)? }).await
}

async fn propose(raft: Raft, command: Command) -> Reply {
    // Only a write that openraft never saw has certainly failed. It answers `ForwardToLeader` also for an
    // entry that it appended and then truncated, which another node may still hold and commit.
    if !raft.server_metrics().borrow().state.is_leader() {
        return Err((StatusCode::CONFLICT, "not the leader".to_owned()));
    }
    let written = raft.client_write(command).await.map_err(unknown)?;
    // The entry names the epoch that accepted it. The node may be in a later one by now.
    Ok(Json(json!({ "epoch": epoch(written.log_id.leader_id) })))
}

async fn list(State((raft, store)): State<(Raft, Store)>) -> Reply {
    raft.ensure_linearizable().await.map_err(unknown)?;
    Ok(Json(json!({ "items": store.state().items })))
}

async fn read(State((raft, store)): State<(Raft, Store)>, Path(key): Path<String>) -> Reply {
    raft.ensure_linearizable().await.map_err(unknown)?;
    Ok(Json(json!({ "value": store.state().registers.get(&key) })))
}

async fn campaign(State((raft, _)): State<(Raft, Store)>) -> Reply {
    raft.trigger().elect().await.map_err(unknown)?;
    Ok(Json(json!({})))
}

fn number(body: &str) -> Result<u64, Refusal> {
    body.trim().parse().map_err(|_| (StatusCode::BAD_REQUEST, "not a number".to_owned()))
}

/// A term may have several leaders, one after another, in the order of their ids.
fn epoch(leader: LeaderId<NodeId>) -> [u64; 2] {
    [leader.term, leader.node_id]
}

fn unknown(error: impl ToString) -> Refusal {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}

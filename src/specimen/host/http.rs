//! The endpoints that clients see. 409 means "no effect, ever", and 503 "unknown".

use std::net::IpAddr;

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::specimen::contract::{Answer, RegisterRequest, RegisterWrite, Request, Status};

pub enum ClientRequest {
    Set(Request),
    Register(RegisterRequest),
}

/// A request, and the channel for its answer.
pub type Call = (ClientRequest, oneshot::Sender<Answer>);

/// The channel for the answer to a probe.
pub type Probe = oneshot::Sender<Status>;

type Reply = (StatusCode, Json<Value>);

/// Binds the port, and serves it in a task of its own.
pub fn serve(
    address: IpAddr,
    port: u16,
    probes: mpsc::Sender<Probe>,
    calls: mpsc::Sender<Call>,
) -> Result<()> {
    let listener = std::net::TcpListener::bind((address, port))
        .with_context(|| format!("cannot listen for clients on {address}, TCP port {port}"))?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
        // This fails only on a connection that is already gone.
        let _ = stream.set_nodelay(true);
    });
    let router = Router::new()
        .route("/status", get(status).with_state(probes))
        .route("/items", get(read).post(add))
        .route("/registers/{key}", get(read_register).post(write_register))
        .with_state(calls);
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

async fn status(State(probes): State<mpsc::Sender<Probe>>) -> Result<Json<Status>, StatusCode> {
    let (probe, answer) = oneshot::channel();
    // Sending and receiving fail only while the node shuts down.
    let _ = probes.send(probe).await;
    answer.await.map(Json).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

async fn read(State(calls): State<mpsc::Sender<Call>>) -> Reply {
    ask(&calls, ClientRequest::Set(Request::Read)).await
}

async fn add(State(calls): State<mpsc::Sender<Call>>, body: String) -> Reply {
    match body.trim().parse() {
        Ok(value) => ask(&calls, ClientRequest::Set(Request::Add(value))).await,
        Err(_) => bad_body("an unsigned 64-bit integer"),
    }
}

async fn read_register(State(calls): State<mpsc::Sender<Call>>, Path(key): Path<u16>) -> Reply {
    ask(&calls, ClientRequest::Register(RegisterRequest::Read(key))).await
}

async fn write_register(
    State(calls): State<mpsc::Sender<Call>>,
    Path(key): Path<u16>,
    body: String,
) -> Reply {
    let change = match body.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>().as_deref() {
        Ok(&[value]) => RegisterWrite(key, None, value),
        Ok(&[expected, value]) => RegisterWrite(key, Some(expected), value),
        _ => return bad_body("an unsigned 64-bit integer, or for a cas the expected one and then the new"),
    };
    ask(&calls, ClientRequest::Register(RegisterRequest::Write(change))).await
}

fn bad_body(wanted: &str) -> Reply {
    (StatusCode::BAD_REQUEST, Json(json!({ "error": format!("the body must be {wanted}") })))
}

async fn ask(calls: &mpsc::Sender<Call>, request: ClientRequest) -> Reply {
    let (reply, answer) = oneshot::channel();
    let answer = match calls.try_send((request, reply)) {
        Ok(()) => answer.await.unwrap_or(Answer::Unknown),
        Err(_) => Answer::Refused("too many requests are queued"),
    };
    let (code, body) = match answer {
        Answer::Added { term } => (StatusCode::OK, json!({ "term": term })),
        Answer::Items(items) => (StatusCode::OK, json!({ "items": items })),
        Answer::Value(value) => (StatusCode::OK, json!({ "value": value })),
        Answer::Refused(reason) => (StatusCode::CONFLICT, json!({ "error": reason })),
        Answer::Unknown => (StatusCode::SERVICE_UNAVAILABLE, json!({ "error": "the outcome is unknown" })),
    };
    (code, Json(body))
}

//! The power switch, through which a node fences another: `POST /NODE/off`, `/NODE/on` and `/NODE/reboot`, and `GET /NODE`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Method, StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::fault::{Impact, PoweredOffBy};
use crate::journal::{Journal, PowerRequest};
use crate::workload::{CLIENTS_IP, POWER_PORT, Workload};

const USAGE: &str = "send GET /NODE, or POST /NODE/off, /NODE/on or /NODE/reboot";

/// Serves for as long as the controller runs.
pub async fn serve(workload: Arc<Workload>, journal: Journal) -> Result<()> {
    let listener =
        TcpListener::bind((CLIENTS_IP, POWER_PORT)).await.context("the power switch cannot listen")?;
    let handle = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, method: Method, uri: Uri| async move {
        match switch(&workload, &journal, peer.ip(), method, uri.path()).await {
            Ok(state) => (StatusCode::OK, format!("{state}\n")),
            Err((status, why)) => (status, format!("{why}\n")),
        }
    };
    let service = Router::new().fallback(handle).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    Ok(())
}

/// Returns the node's state once the request has been carried out.
async fn switch(
    workload: &Workload,
    journal: &Journal,
    sender: IpAddr,
    method: Method,
    path: &str,
) -> Result<&'static str, (StatusCode, String)> {
    let (addresses, path) = (workload.roster.addresses(), path.trim_matches('/'));
    let (name, action) = path.split_once('/').unwrap_or((path, ""));
    let node = addresses.iter().find(|node| node.name.as_str() == name);
    let node = &node.ok_or_else(|| (StatusCode::NOT_FOUND, format!("there is no such node; {USAGE}")))?.name;
    match (method, action.parse()) {
        (Method::GET, _) if action.is_empty() => {}
        (Method::POST, Ok(_)) if !journal.with_observer(|observer, _| observer.launched.contains(node)) => {
            return Err((
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{node} has not been started yet; try again"),
            ));
        }
        (Method::POST, Ok(action)) => {
            let by = addresses.iter().find(|node| node.ip == sender).map(|node| node.name.clone());
            let by =
                by.ok_or_else(|| (StatusCode::FORBIDDEN, format!("{sender} is no node's own address")))?;
            let (done, finished) = oneshot::channel();
            let (node, by) = (node.clone(), PoweredOffBy::Node(by));
            journal.request_power(PowerRequest { node, action, by, done: Some(done) });
            finished.await.map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the run is ending".to_owned()))?;
        }
        _ => return Err((StatusCode::BAD_REQUEST, USAGE.to_owned())),
    }
    let is_off = journal.with_observer(|observer, _| {
        let mut faults = observer.state.unhealed().filter(|active| active.node == *node);
        faults
            .any(|active| active.impact == Impact::Down(None) && active.change.by.is_some() && active.landed)
    });
    Ok(if is_off { "off" } else { "on" })
}

//! The HTTP transport: one connection, one node, one attempt.

use std::error::Error;

use super::names::Names;
use crate::history::Phase;
use crate::model::text;
use crate::workload::{Http, Scope};

const LARGEST_REPLY_BYTES: usize = 64 << 20;

/// Why there is no reply.
#[derive(Debug)]
pub struct NoReply {
    /// `Fail` if the request was certainly never sent, else `Info`.
    pub phase: Phase,
    pub why: String,
}

impl From<reqwest::Error> for NoReply {
    fn from(error: reqwest::Error) -> Self {
        let root = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
        let why = root.map(ToString::to_string).unwrap_or_default();
        Self { phase: if error.is_connect() { Phase::Fail } else { Phase::Info }, why }
    }
}

#[derive(Debug)]
pub struct Reply {
    /// What expressions see.
    pub scope: Scope,
    /// The beginning of the reply, for a person.
    pub excerpt: String,
}

/// A connection, opened when it is first needed and kept for as long as the node allows.
#[derive(Debug)]
pub struct Connection(reqwest::Client);

impl Connection {
    pub fn new(names: Names) -> Self {
        // Proxies, redirects, retries and time-outs that the history does not show would falsify it.
        let client = reqwest::Client::builder()
            .dns_resolver(names)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .tcp_keepalive(None)
            .tcp_user_timeout(None)
            .pool_idle_timeout(None)
            .pool_max_idle_per_host(1)
            // Some small servers know headers only in their traditional case.
            .http1_title_case_headers();
        Self(client.build().expect("a client without TLS has nothing to fail on"))
    }

    pub async fn exchange(&self, http: &Http, scope: &Scope) -> Result<Reply, NoReply> {
        let request = http.render(scope).map_err(|why| NoReply { phase: Phase::Fail, why })?;
        let mut response = self.0.execute(request).await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_REPLY_BYTES {
                let why = format!("the reply is larger than the limit of {} MiB", LARGEST_REPLY_BYTES >> 20);
                return Err(NoReply { phase: Phase::Info, why });
            }
        }
        let (status, body) = (response.status().as_u16(), String::from_utf8_lossy(&body));
        let excerpt = format!("{status} {}", text::excerpt(body.trim(), 200));
        Ok(Reply { scope: Http::reply(scope, status, &body), excerpt })
    }
}

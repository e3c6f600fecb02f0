//! HTTP and HTTPS.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Method, Url};
use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Address, Call, Invalid, Purpose, Transport, parse};
use super::reply::{NoReply, Reply, root_cause};
use crate::source::{Table, Text};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// An HTTP or HTTPS request. Expressions see `status`, `text` and `json`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { url = \"http://{{ node.ip }}:8000/\" }")]
pub struct Http {
    pub url: Text,
    /// GET by default, or POST if there is a body.
    method: Option<Text>,
    body: Option<Text>,
    #[serde(default)]
    headers: Table<Text>,
}

impl Http {
    fn method(&self) -> Result<Method, Invalid> {
        match &self.method {
            Some(name) => parse(name, method),
            None => Ok(if self.body.is_some() { Method::POST } else { Method::GET }),
        }
    }

    /// `last_url` saves parsing the same one again.
    fn request(&self, last_url: &mut Option<Url>) -> Result<reqwest::Request, Invalid> {
        let known = last_url.take().filter(|last| last.as_str() == self.url.as_str());
        let url = last_url.insert(known.map_or_else(|| parse(&self.url, url), Ok)?);
        let mut request = reqwest::Request::new(self.method()?, url.clone());
        for (name, value) in &self.headers {
            request.headers_mut().insert(parse(name, header_name)?, parse(value, header_value)?);
        }
        *request.body_mut() = self.body.as_ref().map(|body| body.get_ref().clone().into());
        Ok(request)
    }
}

impl Transport for Http {
    type Connection = (Option<Client>, Option<Url>);
    const DEFAULT_OK: &str = "status >= 200 and status < 300";

    fn templates(&mut self) -> Vec<&mut Text> {
        self.headers.values_mut().chain([&mut self.url]).chain(&mut self.body).collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        self.request(&mut None).map(drop)
    }

    fn sample_reply(&self) -> Reply {
        reply(200, b"{}")
    }

    fn describe(&self) -> String {
        let body = self.body.as_ref().map(|body| format!(" {body}")).unwrap_or_default();
        format!("{} {}{body}", self.method().unwrap_or_default(), self.url)
    }

    async fn exchange(
        &self,
        (kept, last_url): &mut Self::Connection,
        call: &Call<'_>,
    ) -> Result<Reply, NoReply> {
        let client = kept.get_or_insert_with(|| client(Resolver(call.nodes.clone())));
        let request = self.request(last_url).map_err(|invalid| NoReply::unsent(invalid.message))?;
        let mut response = client.execute(request).await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > call.max_reply_bytes {
                return Err(NoReply::too_large(call.max_reply_bytes));
            }
        }
        Ok(reply(response.status().as_u16(), &body))
    }
}

pub fn reply(status: u16, body: &[u8]) -> Reply {
    let Reply { mut variables, raw } = Reply::from_bytes(body);
    variables["status"] = status.into();
    Reply { variables, raw: format!("{status} {raw}") }
}

fn method(name: &str) -> Result<Method, String> {
    let known = name.to_uppercase().parse().ok().filter(|method: &Method| METHODS.contains(&method.as_str()));
    known.ok_or_else(|| format!("unknown method `{name}`; use one of: {}", METHODS.join(", ")))
}

fn url(text: &str) -> Result<Url, String> {
    let example = "write one like \"http://{{ node.ip }}:8000/status\"";
    let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL ({error}); {example}"))?;
    match (url.scheme(), url.host_str()) {
        ("http" | "https", Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")) => {
            Err(format!("clients run outside the nodes, so `{text}` reaches none of them; {example}"))
        }
        ("http" | "https", _) => Ok(url),
        _ => Err(format!("`{text}` does not begin with http:// or https://; {example}")),
    }
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("`{name}` cannot name a header; use letters and dashes"))
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    text.parse().map_err(|_| format!("`{text}` cannot be a header's value; keep it to one line"))
}

impl From<reqwest::Error> for NoReply {
    fn from(error: reqwest::Error) -> Self {
        let causes =
            || std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source());
        let why = root_cause(&error);
        match error.is_connect() {
            true => Self::connect_failed(error),
            // The library does not export the error type of its parser.
            false if causes().any(|cause| cause.to_string().starts_with("invalid HTTP")) => {
                Self::unreadable(format!("the reply is not HTTP: {why}"))
            }
            false => Self::disconnected(error),
        }
    }
}

fn client(resolver: Resolver) -> Client {
    #[expect(deprecated, reason = "it has no post-quantum algorithms, and nothing here is secret")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is already installed.
    _ = provider.install_default();
    // Proxies, redirects, retries and timeouts that the history does not show would falsify it.
    let client = Client::builder()
        .dns_resolver(resolver)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .tcp_keepalive(None)
        .tcp_user_timeout(None)
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(1)
        // Only the nodes are reachable, and no authority has signed certificates for their addresses.
        .tls_danger_accept_invalid_certs(true)
        // Some small servers know headers only in their traditional case.
        .http1_title_case_headers();
    client.build().expect("a client that loads no certificates has nothing to fail on")
}

/// Resolves the names of nodes and pools, since the clients have neither the cluster's `/etc/hosts` nor DNS.
struct Resolver(Arc<[Address]>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let node = self.0.iter().find(|node| [node.name.as_str(), &node.pool].contains(&name.as_str()));
        let found = node.map(|node| Box::new(std::iter::once(SocketAddr::from((node.ip, 0)))) as Addrs);
        let found = found.ok_or_else(|| format!("there is no node `{}`", name.as_str()).into());
        Box::pin(std::future::ready(found))
    }
}

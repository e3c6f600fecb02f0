//! HTTP and HTTPS.

use std::net::SocketAddr;
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Method, Url};
use rustls::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Address, Call, Invalid, Purpose, Transport, parse};
use super::reply::{NoReply, Reply, root_cause};
use super::tls::{Tls, TlsKeys};
use crate::model::DOMAIN;
use crate::source::{Table, Text};

const METHODS: [&str; 7] = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];

/// An HTTP or HTTPS request. Expressions see `status`, `text` and `json`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { url = \"http://{{ node.ip }}:8000/\" }")]
pub struct Http {
    /// The URL, as in `http://{{ node.ip }}:8000/status`.
    pub url: Text,
    /// The method. The default is GET, or POST if there is a body.
    method: Option<Text>,
    /// The request's body.
    body: Option<Text>,
    /// The request's headers, by name.
    #[serde(default)]
    headers: Table<Text>,
    /// The certificates for an https:// URL.
    tls: Option<Tls>,
}

#[derive(Default)]
pub struct Connection {
    /// The client, and the configuration of TLS that it was made with.
    client: Option<(Client, Arc<ClientConfig>)>,
    last_url: Option<Url>,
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
    type Connection = Connection;
    const DEFAULT_OK: &str = "status >= 200 and status < 300";

    fn templates(&mut self) -> Vec<&mut Text> {
        let tls = self.tls.iter_mut().flat_map(Tls::templates);
        self.headers.values_mut().chain([&mut self.url]).chain(&mut self.body).chain(tls).collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        let is_https = self.request(&mut None)?.url().scheme() == "https";
        if self.tls.as_ref().is_some_and(|tls| tls.0.is_some() != is_https) {
            let scheme = if is_https { "http" } else { "https" };
            let message =
                format!("this URL contradicts `tls`; begin it with {scheme}://, or leave out `tls`");
            return Err(Invalid::at(self.url.span(), &message));
        }
        Ok(())
    }

    fn tls(&self) -> Option<&TlsKeys> {
        self.tls.as_ref()?.0.as_ref()
    }

    fn sample_reply(&self) -> Reply {
        reply(200, b"{}")
    }

    fn describe(&self) -> String {
        let body = self.body.as_ref().map(|body| format!(" {body}")).unwrap_or_default();
        format!("{} {}{body}", self.method().unwrap_or_default(), self.url)
    }

    async fn exchange(&self, kept: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let tls = call.tls_config(self.tls().unwrap_or(&TlsKeys::default()))?;
        kept.client.take_if(|(_, used)| !Arc::ptr_eq(used, &tls));
        let (client, _) =
            kept.client.get_or_insert_with(|| (client(Resolver(call.nodes.clone()), &tls), tls));
        let request = self.request(&mut kept.last_url).map_err(|invalid| NoReply::unsent(invalid.message))?;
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

fn client(resolver: Resolver, tls: &ClientConfig) -> Client {
    let mut tls = tls.clone();
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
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
        .tls_backend_preconfigured(tls)
        // Some small servers know headers only in their traditional case.
        .http1_title_case_headers();
    client.build().expect("the library uses the same version of rustls")
}

/// Resolves the names of nodes and pools, since the clients have neither the cluster's `/etc/hosts` nor DNS.
struct Resolver(Arc<[Address]>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let host = name.as_str().strip_suffix(DOMAIN).unwrap_or(name.as_str());
        let node = self.0.iter().find(|node| [node.name.as_str(), &node.pool].contains(&host));
        let found = node.map(|node| Box::new(std::iter::once(SocketAddr::from((node.ip, 0)))) as Addrs);
        let found = found.ok_or_else(|| format!("there is no node `{}`", name.as_str()).into());
        Box::pin(std::future::ready(found))
    }
}

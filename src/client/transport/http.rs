//! HTTP and HTTPS.

use reqwest::Client;

use super::names::Names;
use super::{Call, NoReply, root_cause};
use crate::workload::{self, Http, Reply};

impl From<reqwest::Error> for NoReply {
    fn from(error: reqwest::Error) -> Self {
        let causes =
            || std::iter::successors(Some(&error as &dyn std::error::Error), |error| (*error).source());
        let why = root_cause(&error);
        match error.is_connect() {
            true => Self::unconnected(error),
            // The library's parser has no error type that it lets others name.
            false if causes().any(|cause| cause.to_string().starts_with("invalid HTTP")) => {
                Self::garbled(format!("the reply is not HTTP: {why}"))
            }
            false => Self::disconnected(error),
        }
    }
}

fn client(names: Names) -> Client {
    #[expect(deprecated, reason = "it has no post-quantum algorithms, and nothing here is secret")]
    let provider = rustls::crypto::ring::default_provider();
    // It fails only if one is installed already.
    _ = provider.install_default();
    // Proxies, redirects, retries and time-outs that the history does not show would falsify it.
    let client = Client::builder()
        .dns_resolver(names)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .tcp_keepalive(None)
        .tcp_user_timeout(None)
        .pool_idle_timeout(None)
        .pool_max_idle_per_host(1)
        // Only the nodes are within reach, and nobody has signed for their addresses.
        .tls_danger_accept_invalid_certs(true)
        // Some small servers know headers only in their traditional case.
        .http1_title_case_headers();
    client.build().expect("a client that loads no certificates has nothing to fail on")
}

pub async fn exchange(kept: &mut Option<Client>, http: &Http, call: &Call<'_>) -> Result<Reply, NoReply> {
    let client = kept.get_or_insert_with(|| client(Names(call.shared.workload.clone())));
    let mut request =
        reqwest::Request::new(http.method.clone(), workload::url(&http.url).map_err(NoReply::unsent)?);
    for (name, value) in &http.headers {
        request.headers_mut().insert(name.clone(), workload::header_value(value).map_err(NoReply::unsent)?);
    }
    *request.body_mut() = http.body.clone().map(Into::into);
    let mut response = client.execute(request).await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend_from_slice(&chunk);
        if body.len() > call.room() {
            return Err(NoReply::too_large(call.room()));
        }
    }
    Ok(Reply::http(response.status().as_u16(), &body))
}

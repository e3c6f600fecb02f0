//! Turns a request's `tls` into a client's configuration, and reads its files only once in a run.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::keys::TlsKeys;
use super::pem::{self, Certificate};
use super::refusal::flaw;
use super::verifier::{ExpectedName, Verifier};
use crate::model::text;
use crate::source::{Source, Text};

/// A system's whole bundle of CAs is a tenth of this.
const MAX_FILE_MIB: u64 = 4;

/// The files that a run has issued for its clients.
pub struct Issued {
    /// The paths that stand in for a missing `ca` and a missing `cert`.
    pub ca: String,
    pub cert_and_key: String,
    /// The text of each file, by the path that templates know.
    pub files: BTreeMap<String, String>,
}

/// The configurations of all clients. An error is a message, with the span of the value that it is about.
pub struct Connectors {
    /// The workload's directory on the user's machine, and as nodes see it.
    dir_on_host: Option<PathBuf>,
    dir_in_nodes: Option<PathBuf>,
    issued: Option<Issued>,
    configs: Mutex<BTreeMap<TlsKeys, Arc<ClientConfig>>>,
}

impl Connectors {
    pub fn new(workload: &Source, issued: Option<Issued>) -> Self {
        let (dir_on_host, dir_in_nodes) = (workload.dir.clone(), workload.dir_in_nodes.clone());
        Self { dir_on_host, dir_in_nodes, issued, configs: Mutex::default() }
    }

    pub fn config(&self, keys: &TlsKeys) -> Result<Arc<ClientConfig>, Text> {
        let mut configs = self.configs.lock().expect("no holder panics");
        if !configs.contains_key(keys) {
            configs.insert(keys.clone(), Arc::new(self.build(keys)?));
        }
        Ok(configs[keys].clone())
    }

    fn build(&self, keys: &TlsKeys) -> Result<ClientConfig, Text> {
        #[expect(deprecated, reason = "it has no post-quantum algorithms, and nothing here is secret")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let is_given = |path: &Text| !path.as_str().is_empty();
        let or_issued = |written: &Option<Text>, path: fn(&Issued) -> &String| {
            let issued = || self.issued.as_ref().map(|issued| Text::new(0..0, path(issued).clone()));
            written.clone().or_else(issued).filter(is_given)
        };
        let key = keys.key.clone().filter(is_given);
        if let (Some(key), None) = (&key, keys.cert.clone().filter(is_given)) {
            return Err(about(key, "is a key with no certificate; give `tls` a `cert` too"));
        }
        let trusted = or_issued(&keys.ca, |it| &it.ca).map(|ca| self.trusted(&ca)).transpose()?;
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier::new(trusted.unwrap_or_default(), expected_name(&keys.name)?, algorithms);
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .expect("the provider has ciphers for the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match or_issued(&keys.cert, |it| &it.cert_and_key) {
            Some(cert) => {
                let identity = self.identity(&cert, key.as_ref().unwrap_or(&cert), &provider)?;
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
            }
            None => builder.with_no_client_auth(),
        };
        // Clients share a configuration, and one must not depend on what a node has told another.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    /// The certificates of a CA's file that are valid now. A bundle often keeps some that have expired.
    fn trusted(&self, ca: &Text) -> Result<Vec<Certificate>, Text> {
        let (mut all, now) = (self.parse(ca, pem::certificates)?, UnixTime::now());
        if all.iter().all(|certificate| certificate.check_dates(now).is_err()) {
            check_dates(ca, &all[0])?;
        }
        all.retain(|certificate| certificate.check_dates(now).is_ok());
        Ok(all)
    }

    fn identity(&self, cert: &Text, key: &Text, provider: &CryptoProvider) -> Result<CertifiedKey, Text> {
        let chain = self.parse(cert, pem::certificates)?;
        check_dates(cert, &chain[0])?;
        let signer = provider.key_provider.load_private_key(self.parse(key, pem::private_key)?);
        let supported = "RSA of 2048 to 4096 bits, ECDSA with P-256 or P-384, or Ed25519";
        let signer = signer.map_err(|_| about(key, &format!("has an unusable key; use {supported}")))?;
        if signer.public_key().is_some_and(|public| *public != *chain[0].public_key) {
            return Err(about(
                key,
                &format!("is not the key of `{cert}`; name the key that it was made with"),
            ));
        }
        Ok(CertifiedKey::new(chain.into_iter().map(|certificate| certificate.der).collect(), signer))
    }

    fn parse<T>(&self, path: &Text, parser: fn(&[u8]) -> Result<T, String>) -> Result<T, Text> {
        let pem = self.read(path.as_str()).map_err(|error| {
            let advice = match self.dir_in_nodes {
                None => "give its path from the workload's directory",
                Some(_) => "for Docker, keep it in the workload's directory and out of .dockerignore",
            };
            format!("cannot be read: {error}; {advice}")
        });
        pem.and_then(|pem| parser(&pem)).map_err(|problem| about(path, &problem))
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        if let Some(text) = self.issued.as_ref().and_then(|issued| issued.files.get(path)) {
            return Ok(text.clone().into_bytes());
        }
        let (path, dirs) = (Path::new(path), || self.dir_in_nodes.iter().chain(&self.dir_on_host));
        let relative = dirs().find_map(|dir| path.strip_prefix(dir).ok()).unwrap_or(path);
        // A controller in Docker has only the nodes' copy of the directory, and one in the sandbox only the host's.
        let path = dirs().find(|dir| dir.is_dir()).map_or(path.to_owned(), |dir| dir.join(relative));
        text::read_bounded(File::open(path)?, MAX_FILE_MIB)
    }
}

fn about(value: &Text, problem: &str) -> Text {
    Text::new(value.span(), format!("`{value}` {problem}"))
}

fn check_dates(path: &Text, certificate: &Certificate) -> Result<(), Text> {
    let outcome = certificate.check_dates(UnixTime::now());
    outcome.map_err(|error| Text::new(path.span(), format!("the certificate in `{path}` {}", flaw(&error))))
}

fn expected_name(name: &Option<Text>) -> Result<ExpectedName, Text> {
    match name {
        None => Ok(ExpectedName::Dialled),
        Some(name) if name.as_str().is_empty() => Ok(ExpectedName::Any),
        Some(name) => ServerName::try_from(name.to_string())
            .map(ExpectedName::Given)
            .map_err(|_| about(name, "is no host name or address; write one like \"{{ node.name }}\"")),
    }
}

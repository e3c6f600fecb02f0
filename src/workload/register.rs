//! The registers that clients read and write, to be checked for linearizability.

use super::file;
use super::request::Request;
use super::request_builder::RequestBuilder;
use crate::source::ConfigError;
use crate::transport::Purpose;

const DEFAULT_KEYS: u64 = 2;
const MAX_KEYS: u64 = 1000;

#[derive(Debug)]
pub struct Register {
    /// The number of registers, which are numbered from 0.
    pub keys: u64,
    pub read: Request,
    pub write: Request,
    pub cas: Option<Request>,
}

impl Register {
    /// The names of the register's request tables.
    pub const READ: &str = Purpose::RegisterRead.into_str();
    pub const WRITE: &str = Purpose::RegisterWrite.into_str();
    pub const CAS: &str = Purpose::RegisterCas.into_str();

    pub(super) fn new(table: &file::Register, requests: &RequestBuilder) -> Result<Self, ConfigError> {
        let keys = requests.source.take_optional(&table.keys, |keys| {
            let keys = u64::try_from(*keys).ok().filter(|keys| (1..=MAX_KEYS).contains(keys));
            keys.ok_or(format!("use from 1 to {MAX_KEYS} keys"))
        })?;
        let requests = RequestBuilder { keys: keys.unwrap_or(DEFAULT_KEYS), ..requests.clone() };
        Ok(Self {
            keys: requests.keys,
            read: requests.build(Purpose::RegisterRead, (&table.read).into())?,
            write: requests.build(Purpose::RegisterWrite, (&table.write).into())?,
            cas: table.cas.as_ref().map(|it| requests.build(Purpose::RegisterCas, it.into())).transpose()?,
        })
    }
}

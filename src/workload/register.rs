//! The registers that clients read and write, to be checked for linearizability.

use super::requests::Requests;
use super::{Request, file};
use crate::source::ConfigError;

const KEYS: u64 = 2;
const MOST_KEYS: u64 = 1000;

#[derive(Debug)]
pub struct Register {
    /// They are numbered from 0.
    pub keys: u64,
    pub read: Request,
    pub write: Request,
    pub cas: Option<Request>,
}

impl Register {
    /// The purposes of its requests.
    pub const READ: &str = "register.read";
    pub const WRITE: &str = "register.write";
    pub const CAS: &str = "register.cas";

    pub(super) fn new(table: &file::Register, requests: &Requests) -> Result<Self, ConfigError> {
        let keys = requests.source.take_optional(&table.keys, |keys| {
            let keys = u64::try_from(*keys).ok().filter(|keys| (1..=MOST_KEYS).contains(keys));
            keys.ok_or(format!("use from 1 to {MOST_KEYS} keys"))
        })?;
        let requests = Requests { keys: keys.unwrap_or(KEYS), ..requests.clone() };
        Ok(Self {
            keys: requests.keys,
            read: requests.register_read(&table.read)?,
            write: requests.write(Self::WRITE, &table.write)?,
            cas: table.cas.as_ref().map(|cas| requests.write(Self::CAS, cas)).transpose()?,
        })
    }

    pub(super) fn requests_mut(&mut self) -> impl Iterator<Item = &mut Request> {
        [&mut self.read, &mut self.write].into_iter().chain(&mut self.cas)
    }
}

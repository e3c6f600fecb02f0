//! The lock service: one lease at a time, each with a higher token. Times are on its own monotonic clock.

use std::time::Duration;

use super::message::Token;
use crate::specimen::contract::NodeId;

/// A candidate and its incarnation.
pub type Client = (NodeId, u64);

pub struct Lock {
    lease: Duration,
    /// The latest token given out. It is all that survives a restart.
    token: Token,
    holder: Option<Client>,
    expires: Duration,
}

impl Lock {
    /// The last lease may have been renewed just before a crash, so a restarted lock first waits for a whole lease.
    pub fn start(lease: Duration, token: Token, now: Duration) -> Self {
        Self { lease, token, holder: None, expires: if token == 0 { now } else { now + lease } }
    }

    pub fn token(&self) -> Token {
        self.token
    }

    pub fn holder(&self, now: Duration) -> Option<Client> {
        self.holder.filter(|_| now < self.expires)
    }

    /// Grants a new lease if the last has expired. A holder that asks again has missed its grant, and gets it again.
    pub fn acquire(&mut self, client: Client, now: Duration) -> Option<Token> {
        if now >= self.expires {
            (self.token, self.holder, self.expires) = (self.token + 1, Some(client), now + self.lease);
        }
        self.renew(client, self.token, now).then_some(self.token)
    }

    /// Says whether the lease was extended. An expired lease is never revived.
    pub fn renew(&mut self, client: Client, token: Token, now: Duration) -> bool {
        let holds = token == self.token && self.holder(now) == Some(client);
        if holds {
            self.expires = now + self.lease;
        }
        holds
    }
}

//! The tables of a workload file that ask a node something.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::source::{Spanned, Table, Text};
use crate::transport::{Query, with_transports};

/// The contents of any request table.
pub struct RequestKeys<'a> {
    pub span: Range<usize>,
    /// One query for each transport that the table names. A valid table names exactly one.
    pub queries: Vec<Spanned<Query>>,
    pub timeout: &'a Option<Text>,
    pub limit_mib: &'a Option<Spanned<i64>>,
    /// The text values that are particular to this kind of table, by key.
    texts: Vec<(&'static str, Option<&'a Text>)>,
}

impl RequestKeys<'_> {
    pub fn get(&self, key: &str) -> Option<&Text> {
        self.texts.iter().find(|(name, _)| *name == key)?.1
    }
}

/// Defines a request table: its own text keys, any other keys after a `;`, and the keys that all such tables have.
/// Serde's `flatten` would lose the spans of values, and would accept unknown keys.
macro_rules! request_table {
    (
        [$($key:ident: $transport:ident),*]
        $(#[$about:meta])*
        $name:ident {
            $($(#[$attribute:meta])* $field:ident: $kind:ty,)*
            $(; $(#[$other_attribute:meta])* $other:ident: $other_kind:ty,)?
        }
    ) => {
        $(#[$about])*
        #[derive(Clone, Debug, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$attribute])* pub $field: $kind,)*
            $($(#[$other_attribute])* pub $other: $other_kind,)?
            $($key: Option<Spanned<crate::transport::$key::$transport>>,)*
            /// How long to wait for the reply before the outcome is unknown.
            timeout: Option<Text>,
            /// How large a reply may be, in MiB, up to 64.
            #[serde(rename = "limit-mib")]
            limit_mib: Option<Spanned<i64>>,
        }

        impl<'a> From<&'a Spanned<$name>> for RequestKeys<'a> {
            fn from(table: &'a Spanned<$name>) -> Self {
                let (span, table) = (table.span(), table.get_ref());
                let queries = [$(table.$key.clone().map(|keys| keys.map(Query::$transport))),*];
                Self {
                    span,
                    queries: queries.into_iter().flatten().collect(),
                    timeout: &table.timeout,
                    limit_mib: &table.limit_mib,
                    texts: vec![$((stringify!($field), (&table.$field).into())),*],
                }
            }
        }
    };
}

with_transports!(request_table! {
    /// Asks a node whether it leads, and in which epoch.
    Probe {
        /// An expression: whether the node says that it leads.
        leads: Text,
        /// An expression: the term, ballot or fencing token, from the same reply.
        epoch: Option<Text>,
        /// An expression: the leader that the node follows, by name, index or address.
        leader: Option<Text>,
        /// An expression: whether the reply is an answer at all. By default every reply is read.
        ok: Option<Text>,
        /// The interval between two probes of a node.
        every: Option<Text>,
    }
});

with_transports!(request_table! {
    /// Writes `value`, a number that is never used twice.
    Write {
        /// An expression: whether the write is acknowledged.
        ok: Text,
        /// An expression: whether the write certainly had, and will have, no effect.
        fail: Option<Text>,
        /// An expression: the epoch under which the write was accepted.
        epoch: Option<Text>,
        /// An expression: the node that accepted the write as leader.
        leader: Option<Text>,
        /// The interval between two writes to a node.
        every: Option<Text>,
    }
});

with_transports!(request_table! {
    /// Lists the numbers that have been written, once the cluster has converged after the last heal.
    Read {
        /// An expression: whether the reply holds the whole set.
        ok: Text,
        /// An expression: the list of numbers.
        value: Text,
        ;
        /// Which nodes are read. The default is the leader.
        #[serde(default)]
        from: ReadFrom,
    }
});

/// Registers that clients read and write throughout, for the property `linearizable`. Requests see `key`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [register]")]
pub struct Register {
    /// How many registers there are, numbered from 0. The default is 2.
    pub keys: Option<Spanned<i64>>,
    /// The request that reads a register.
    pub read: Spanned<RegisterRead>,
    /// The request that writes `value` to the register `key`.
    pub write: Spanned<Write>,
    /// A compare-and-set, which writes `value` only if the register holds `expected`. A mismatch is a `fail`.
    pub cas: Option<Spanned<Write>>,
}

with_transports!(request_table! {
    /// Reads the register `key`.
    RegisterRead {
        /// An expression: whether the reply says what the register holds, or that it holds nothing.
        ok: Text,
        /// An expression: whether the read was refused.
        fail: Option<Text>,
        /// An expression: the number, or `none` if the register was never written.
        value: Text,
        /// The interval between two reads from a node.
        every: Option<Text>,
    }
});

with_transports!(request_table! {
    /// A check that each node of the pool must pass before it counts as started.
    Ready {
        /// An expression: whether the request has succeeded. The default depends on the transport.
        ok: Option<Text>,
        /// How long the nodes may take to become ready. The default is ten times `failover`, and at least 20 s.
        within: Option<Text>,
    }
});

with_transports!(request_table! {
    /// A request to send once the pool's processes run. It is tried on each node in turn until it succeeds.
    Setup {
        /// An expression: whether the request has succeeded. The default depends on the transport.
        ok: Option<Text>,
        ;
        /// Expressions over the reply, by name. Later templates see each value as `captured.NAME`.
        #[serde(default)]
        capture: Table<Text>,
    }
});

with_transports!(request_table! {
    /// A request to send to a node after each start of its processes. It is repeated until it succeeds.
    AfterStart {
        /// An expression: whether the request has succeeded. The default depends on the transport.
        ok: Option<Text>,
    }
});

/// Which nodes get the final read.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ReadFrom {
    #[default]
    Leader,
    All,
}

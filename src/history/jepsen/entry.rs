//! What is read from one of Jepsen's files besides its operations.

/// One event's fields, as they are written.
#[derive(Default)]
pub struct Entry<'a> {
    pub process: Option<&'a [u8]>,
    pub phase: Option<&'a [u8]>,
    pub f: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub key: Option<&'a [u8]>,
    pub time: Option<&'a [u8]>,
    /// Whether the file ends with the value, so that it may be truncated.
    pub ends_file: bool,
}

/// How a Jepsen history was read.
#[derive(Debug, Default)]
pub struct Import {
    /// Whether every event has a time. If not, an event without one is a millisecond after the last.
    pub has_times: bool,
    /// Whether several events share a line, so that their numbers stand in for lines.
    pub is_numbered: bool,
    /// The first line whose process is neither a client nor the nemesis.
    pub first_unknown_process: Option<usize>,
}

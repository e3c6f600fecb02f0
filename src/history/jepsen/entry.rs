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
    /// Whether the file ends with the value, so that nothing shows it to be whole.
    pub ends_file: bool,
}

/// What there is to know about a history that came from Jepsen.
#[derive(Debug, Default)]
pub struct Import {
    /// Without them, each event is a millisecond after the last.
    pub has_times: bool,
    /// Whether several events share a line, so that their numbers stand in for lines.
    pub is_numbered: bool,
    /// The first line whose process is neither a client nor the nemesis.
    pub first_bystander: Option<usize>,
}

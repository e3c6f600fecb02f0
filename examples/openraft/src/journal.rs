//! A write-ahead log, one JSON record per line. What `open` returned or `append` accepted survives a power loss.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Journal(File);

impl Journal {
    /// Opens or creates the write-ahead log in `dir`, and returns it with its records.
    pub fn open<R: DeserializeOwned>(dir: &Path) -> io::Result<(Self, Vec<R>)> {
        let mut file = File::options().read(true).append(true).create(true).open(dir.join("journal"))?;
        let mut text = String::new();
        file.read_to_string(&mut text)?;

        // A line without a newline was cut short by a crash, so it was never acknowledged.
        text.truncate(text.rfind('\n').map_or(0, |end| end + 1));
        file.set_len(text.len() as u64)?;
        // The last process may have died between a write and its sync.
        file.sync_all()?;
        File::open(dir)?.sync_all()?;

        let records = text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok((Self(file), records))
    }

    /// Blocks until the record is durable. openraft 0.9 waits for each write before it goes on anyway.
    pub fn append(&mut self, record: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        self.0.write_all(&line)?;
        self.0.sync_data()
    }
}

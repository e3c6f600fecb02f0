//! Reads a history's file as UTF-8 lines of bounded length, whatever its compression and encoding.

use std::io::{self, BufRead, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::model::text;

/// The limit on a line, and on an event in a Jepsen history. A final read of several million values fits.
pub const LONGEST_LINE_BYTES: usize = 64 << 20;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Decompresses `source` if it is gzipped, and decodes it to UTF-8.
pub fn as_text<'a>(mut source: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut start = Vec::new();
    source.by_ref().take(GZIP.len() as u64).read_to_end(&mut start)?;
    let (is_gzip, whole) = (start == GZIP, Cursor::new(start).chain(source));
    let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) };
    Ok(text::decoded(bytes))
}

pub fn unreadable(error: io::Error) -> String {
    format!("{error}; check that the file is whole, and its disk")
}

/// Reads the next line into `bytes`, and says whether there was one. `expected` describes a valid line.
pub fn next_line(source: &mut impl BufRead, bytes: &mut Vec<u8>, expected: &str) -> Result<bool, String> {
    bytes.clear();
    match source.take(LONGEST_LINE_BYTES as u64).read_until(b'\n', bytes).map_err(unreadable)? {
        limit @ LONGEST_LINE_BYTES => Err(format!("the line is longer than {} MiB; {expected}", limit >> 20)),
        length => Ok(length > 0),
    }
}

//! Finds where EDN forms begin and end. It also accepts Clojure's records, `#object` and `##Inf`.
//!
//! The scanner builds no values, since most of an event is never used. It limits the depth of nesting.

const DEPTH_MAX: usize = 100;

pub enum ScanError {
    /// The input ends in the middle of a form. More input may follow.
    Incomplete,
    Invalid(String),
}

pub struct Scanner<'a> {
    bytes: &'a [u8],
    pub at: usize,
    /// Valid JSON can be scanned as EDN, if its colons count as whitespace.
    is_json: bool,
}

/// The bytes that end a word.
static ENDS_WORD: [bool; 256] = {
    let (mut table, delimiters, mut index) = ([false; 256], b" \t\r\n\x0c,;\"()[]{}", 0);
    while index < delimiters.len() {
        table[delimiters[index] as usize] = true;
        index += 1;
    }
    table
};

pub fn closing_bracket(opener: u8) -> Option<u8> {
    match opener {
        b'(' => Some(b')'),
        b'[' => Some(b']'),
        b'{' => Some(b'}'),
        _ => None,
    }
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], is_json: bool) -> Self {
        Self { bytes, at: 0, is_json }
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    /// Skips whitespace, comments and discarded forms, and returns the next byte without consuming it.
    pub fn peek(&mut self, depth: usize) -> Result<u8, ScanError> {
        loop {
            match self.rest() {
                [] | [b'#'] => return Err(ScanError::Incomplete),
                [b' ' | b',' | b'\t' | b'\r' | b'\n' | 0x0c, ..] => self.at += 1,
                [b':', ..] if self.is_json => self.at += 1,
                rest @ [b';', ..] => self.at += memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [b'#', b'_', ..] => {
                    self.at += 2;
                    self.form(depth + 1)?;
                }
                [byte, ..] => return Ok(*byte),
            }
        }
    }

    /// Like [`Self::peek`], but consumes the byte. Returns `None` on any error, incomplete input included.
    pub fn next_byte(&mut self) -> Option<u8> {
        self.peek(0).ok().inspect(|_| self.at += 1)
    }

    /// Skips the next form's tag, if it has one, and returns the form's first byte.
    pub fn skip_tag(&mut self, depth: usize) -> Result<u8, ScanError> {
        if self.peek(depth)? == b'#' && self.rest()[1].is_ascii_alphabetic() {
            self.word();
        }
        self.peek(depth)
    }

    /// Consumes the next form, and returns its bytes.
    pub fn form(&mut self, depth: usize) -> Result<&'a [u8], ScanError> {
        if depth > DEPTH_MAX {
            return Err(ScanError::Invalid(format!("the nesting is deeper than {DEPTH_MAX} levels")));
        }
        let (first, start) = (self.peek(depth)?, self.at);
        match first {
            b'"' => self.string()?,
            b'(' | b'[' | b'{' => {
                self.at += 1;
                while self.next_item_or_close(first, depth)? {
                    self.form(depth + 1)?;
                }
            }
            b')' | b']' | b'}' => {
                return Err(ScanError::Invalid(format!("a `{}` is out of place", char::from(first))));
            }
            b'\\' => {
                self.at = self.bytes.len().min(self.at + 2);
                self.word();
            }
            // A tag, or the `#` of a set or a regular expression, belongs to the form after it.
            b'#' if !matches!(self.rest()[1], b'#' | b'\'') => {
                self.word();
                self.form(depth + 1)?;
            }
            _ => self.word(),
        }
        Ok(&self.bytes[start..self.at])
    }

    /// Whether the collection that began with `opener` has another item. If not, consumes its closing bracket.
    pub fn next_item_or_close(&mut self, opener: u8, depth: usize) -> Result<bool, ScanError> {
        let is_over = Some(self.peek(depth)?) == closing_bracket(opener);
        self.at += usize::from(is_over);
        Ok(!is_over)
    }

    fn word(&mut self) {
        let rest = self.rest();
        self.at += rest.iter().position(|&byte| ENDS_WORD[usize::from(byte)]).unwrap_or(rest.len());
    }

    fn string(&mut self) -> Result<(), ScanError> {
        let mut at = self.at + 1;
        loop {
            let rest = self.bytes.get(at..).unwrap_or_default();
            at += memchr::memchr2(b'"', b'\\', rest).ok_or(ScanError::Incomplete)?;
            if self.bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(());
            }
            at += 2;
        }
    }
}

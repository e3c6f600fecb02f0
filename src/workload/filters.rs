//! The filters that templates and expressions have besides MiniJinja's own.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minijinja::{Environment, Error, ErrorKind, Value};

use crate::transport::pattern::with_pattern;
use crate::transport::redis::slot;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("b64encode", |text: String| BASE64_STANDARD.encode(text));
    environment.add_filter("b64decode", |text: String| {
        let decoded = BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| invalid("b64decode needs text in base64".to_owned()))
    });
    environment.add_filter("from_hex", |digits: &str| {
        u64::from_str_radix(digits.trim_start_matches("0x"), 16)
            .map_err(|_| invalid(format!("from_hex needs a number in hexadecimal, not `{digits}`")))
    });
    environment.add_filter("find", find);
    environment.add_filter("slot", |key: &str| slot::of(key.as_bytes()));
    environment.add_test("within", is_within);
}

fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

/// The text that the first group of a regular expression captures, or the whole match if it has no group. The result
/// is undefined if there is no match.
fn find(text: &str, pattern: &str) -> Result<Value, Error> {
    let found = with_pattern(pattern, |pattern| {
        pattern.captures(text).and_then(|found| found.get(found.len().min(2) - 1))
    });
    Ok(found.map_err(invalid)?.map_or(Value::UNDEFINED, |found| found.as_str().into()))
}

/// Whether a number is in a list of ranges such as `0-5460 7000`. Words of any other form are ignored.
fn is_within(number: u64, ranges: &str) -> bool {
    ranges.split([' ', ',']).any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&number))
    })
}

//! Finds secrets in text and in frames, however they were escaped, encoded or cut on their way there. Pure.
//!
//! Take the secret `p@ss "1`. A URL has it as `p%40ss%20%221`, JSON within JSON as `p@ss \\\"1`, and an excerpt as
//! `p@ss…`. Encoders differ in what they escape, so whole spellings cannot be listed. Instead each character has a
//! list of spellings, and quotes and backslashes may stand between any two.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};

/// Fewer characters than this occur by chance. So short a secret is found only as a whole word, and so short a piece
/// of a longer one is not found.
pub const SHORTEST: usize = 4;

/// A line of a secret that has several is looked for by itself if it has this many bytes.
const SHORTEST_LINE: usize = 8;

/// What quoting puts between characters, and how many of them at most.
const QUOTING: [&[u8]; 4] = [b"\\", b"'", b"\"", b"%5C"];
const MOST_QUOTING: usize = 8;

/// What our excerpts, and the lines that a mistake quotes, have where they were cut.
const CUTS: [&str; 2] = ["…", "..."];

/// The most that is left of an escape such as `\u0026` when a cut takes its beginning.
const LONGEST_STUMP: usize = 5;

/// The spellings of one character.
type Letter = Vec<Vec<u8>>;

#[derive(Clone, Default)]
pub struct Search {
    forms: Vec<Vec<Letter>>,
}

impl Search {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut forms = Vec::from_iter(secrets.into_iter().flat_map(forms).filter(|form| !form.is_empty()));
        forms.sort();
        forms.dedup();
        Self { forms: forms.iter().map(|form| form.chars().map(spellings).collect()).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    /// Where secrets are, in order and without overlap. Either end of `text` may have cut one.
    pub fn places(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut cuts = Vec::from_iter(
            CUTS.iter().flat_map(|cut| memchr::memmem::find_iter(text, cut).map(|at| at..at + cut.len())),
        );
        cuts.sort_by_key(|cut| cut.start);
        let mut places = Vec::new();
        for form in &self.forms {
            places.extend(beginnings(form, text));
            places.extend(ending(form, text, 0).map(|end| 0..end));
            let mut start = 0;
            for cut in &cuts {
                let before = text[start..cut.start].trim_ascii_end();
                places.extend(beginnings(form, before).map(|place| start + place.start..start + place.end));
                start = cut.end;
                let after = start + usize::from(text.get(start) == Some(&b' '));
                places.extend(ending(form, &text[after..], LONGEST_STUMP).map(|end| after..after + end));
            }
        }
        places.sort_by_key(|place| place.start);
        places.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
        places
    }
}

/// The places where a form begins, and goes on to its own end or to that of the text.
fn beginnings(form: &[Letter], text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut is_first = [false; 256];
    for spelling in &form[0] {
        is_first[usize::from(spelling[0].to_ascii_lowercase())] = true;
        is_first[usize::from(spelling[0].to_ascii_uppercase())] = true;
    }
    let starts = (0..text.len()).filter(move |at| is_first[usize::from(text[*at])]);
    let is_word = |place: &Range<usize>| {
        !text[..place.start].last().into_iter().chain(text.get(place.end)).any(u8::is_ascii_alphanumeric)
    };
    starts
        .filter_map(|at| Some(at..at + length(form, &text[at..])?))
        .filter(move |place| form.len() >= SHORTEST || is_word(place))
}

/// How much of a text is the rest of a form that began before it, after at most `stump` bytes.
fn ending(form: &[Letter], text: &[u8], stump: usize) -> Option<usize> {
    let rests = (1..=form.len().saturating_sub(SHORTEST)).map(|cut| &form[cut..]);
    let starts = rests.flat_map(|rest| (0..text.len().min(stump + 1)).map(move |at| (rest, at)));
    starts
        .filter(|(rest, at)| rest[0].iter().any(|spelling| spelling[0].eq_ignore_ascii_case(&text[*at])))
        .find_map(|(rest, at)| Some(at + length(rest, &text[at..])?))
}

/// How many bytes at the beginning of a text spell the letters, or enough of them before the text ends.
fn length(letters: &[Letter], text: &[u8]) -> Option<usize> {
    let mut ends = vec![0];
    for (count, letter) in letters.iter().enumerate() {
        let mut next = Vec::new();
        for end in ends {
            let skip = |at: &usize| {
                QUOTING.iter().find(|sign| text[*at..].starts_with(sign)).map(|sign| at + sign.len())
            };
            let starts = std::iter::successors(Some(end), skip);
            for at in starts.take(if count == 0 { 1 } else { 1 + MOST_QUOTING }) {
                for spelling in letter {
                    let seen = &text[at..text.len().min(at + spelling.len())];
                    match seen.eq_ignore_ascii_case(&spelling[..seen.len()]) {
                        true if seen.len() == spelling.len() => next.push(at + seen.len()),
                        true if count >= SHORTEST => return Some(text.len()),
                        _ => {}
                    }
                }
            }
        }
        next.sort_unstable();
        next.dedup();
        next.first()?;
        ends = next;
    }
    ends.pop()
}

/// The texts that give a secret away: itself, its lines, and its base64.
fn forms(secret: &str) -> Vec<String> {
    let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
    let mut forms = Vec::from_iter([secret, secret.trim()].into_iter().chain(lines).map(String::from));
    let quoted = serde_json::json!(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    // The filter `tojson` also escapes what HTML gives a meaning to.
    let in_html = ['<', '>', '&', '\'']
        .iter()
        .fold(in_json.to_owned(), |text, sign| text.replace(*sign, &format!("\\u{:04x}", u32::from(*sign))));
    for plain in [secret, in_json, &in_html] {
        forms.push(BASE64_STANDARD.encode(plain));
        // Within a longer text, as in `user:password`, it begins at any of the three bytes of a group. The digits at
        // its edges also depend on its neighbours, and are left out.
        for before in 0..3_usize {
            let digits = BASE64_STANDARD_NO_PAD.encode(" ".repeat(before) + plain);
            let own = digits.get((before * 8).div_ceil(6)..(before + plain.len()) * 8 / 6);
            forms.extend(own.filter(|own| own.len() >= SHORTEST).map(String::from));
        }
    }
    forms
}

/// The ways in which URLs, JSON, HTML and the debugging output of Rust and Python write a character.
fn spellings(character: char) -> Letter {
    let plain = character.to_string();
    if character.is_ascii_alphanumeric() {
        return vec![plain.into_bytes()];
    }
    let bytes = |sign: &str| String::from_iter(plain.bytes().map(|byte| format!("{sign}{byte:02x}")));
    let units = character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect();
    let others: &[&str] = match character {
        ' ' => &["+"],
        // These two are the digits in which the base64 of URLs differs.
        '+' => &["-"],
        '/' => &["_", "&#x2f;"],
        '&' => &["&amp;"],
        '<' => &["&lt;"],
        '>' => &["&gt;"],
        '"' => &["&quot;", "&#34;"],
        '\'' => &["&#x27;", "&#39;"],
        '\u{8}' => &["\\b"],
        '\u{c}' => &["\\f"],
        _ => &[],
    };
    let escapes = [bytes("%"), bytes("\\x"), units, character.escape_default().to_string()];
    let others = others.iter().map(|other| (*other).to_owned());
    escapes.into_iter().chain(others).chain([plain.clone()]).map(String::into_bytes).collect()
}

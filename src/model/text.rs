//! Helpers for text: decoding files, printing untrusted text safely, and wording messages.

use std::io::Read;

/// Wraps a file so that it reads as UTF-8, whatever its byte-order mark says.
pub fn decoded(file: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// Reads all of a [`decoded`] file, and refuses it as soon as it is larger than the limit.
pub fn read_bounded(file: impl Read, max_mib: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if decoded(file).take((max_mib << 20) + 1).read_to_end(&mut bytes)? as u64 > max_mib << 20 {
        return Err(std::io::Error::other(format!("it is larger than the limit of {max_mib} MiB")));
    }
    Ok(bytes)
}

/// Like [`read_bounded`], for a file that must be valid text.
pub fn read_text(file: impl Read, max_mib: u64) -> std::io::Result<String> {
    String::from_utf8(read_bounded(file, max_mib)?).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        std::io::Error::other(format!("line {line} is not UTF-8, so save the file as UTF-8"))
    })
}

/// Makes text safe for one line of a terminal, by spelling out its control characters.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\t') || reorders || matches!(c, '\u{fffe}' | '\u{ffff}') {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Like [`printable`], but keeps line breaks.
pub fn printable_lines(text: &str) -> String {
    Vec::from_iter(text.split('\n').map(|line| printable(line.strip_suffix('\r').unwrap_or(line)))).join("\n")
}

/// At most `limit` characters of `text`, with an ellipsis where it was cut.
pub fn excerpt(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A line of a program's output as it is quoted below an error's message, on a new line.
pub fn quoted_line(line: &str) -> String {
    format!("\n  | {}", printable(&excerpt(line, 400)))
}

/// The [`excerpt`] of bytes that may be long, and need not be valid UTF-8.
pub fn excerpt_of_bytes(bytes: &[u8], limit: usize) -> String {
    // Decoding one character past the limit shows whether the text is cut.
    let enough = (limit + 1) * char::MAX.len_utf8();
    excerpt(&String::from_utf8_lossy(&bytes[..bytes.len().min(enough)]), limit)
}

/// Advice for a user who wrote `word` instead of one of `known`: the closest match, or the whole list if none is close.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let similarity = |name: &str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), name);
    match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(nearest) if similarity(nearest) >= 0.6 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", known.join(", ")),
        None => "there are none".to_owned(),
    }
}

/// A number with its noun: `1 write`, `2 writes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `items`, and how many more there are: `n1, n2, n3 and 4 more`.
pub fn listed(items: impl IntoIterator<Item = impl ToString>, limit: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Compiles a regular expression that a person wrote.
pub fn compile_regex(text: &str) -> Result<regex::Regex, String> {
    regex::Regex::new(text).map_err(|error| regex_error(&error))
}

pub fn regex_error(error: &regex::Error) -> String {
    let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    format!("this is not a valid regular expression: {cause}")
}

/// The command-line arguments for the flags that have a value.
pub fn flag_arguments<'a>(
    flags: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> impl Iterator<Item = String> {
    flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten()
}

/// A `dethrone` command with these arguments, quoted for a shell.
pub fn shell_command(arguments: &[impl AsRef<str>]) -> String {
    shlex::try_join(["dethrone"].into_iter().chain(arguments.iter().map(AsRef::as_ref))).unwrap_or_default()
}

/// The title of a workload and its variant: `raft`, or `raft (forgets-term)`.
pub fn title(workload: &str, variant: Option<&str>) -> String {
    variant.map_or(workload.to_owned(), |variant| format!("{workload} ({variant})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_excerpt_of_bytes_shows_its_cut_whatever_the_width_of_the_characters() {
        assert_eq!(excerpt_of_bytes("👑👑".as_bytes(), 2), "👑👑");
        assert_eq!(excerpt_of_bytes("👑👑👑".as_bytes(), 2), "👑👑…");
        assert_eq!(excerpt_of_bytes(b"a\xffbc", 2), "a\u{fffd}…");
    }
}

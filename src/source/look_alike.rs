//! Characters that a web page or a word processor puts in place of plain ones, and that a reader cannot tell from them.

/// Describes the last look-alike character in `text`.
pub fn describe_last(text: &str) -> Option<String> {
    text.chars().rev().find_map(|character| {
        let what = match character {
            '\u{2018}' | '\u{2019}' | '\u{201c}'..='\u{201e}' => "a curly quote and not a straight one",
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => "an invisible character",
            '\u{2010}'..='\u{2015}' | '\u{2212}' => "a dash and not a plain `-`",
            _ if character.is_whitespace() && !character.is_ascii() => "a special space and not a plain one",
            _ => return None,
        };
        Some(format!("U+{:04X}, which is {what}", u32::from(character)))
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use crate::source::Source;

    fn error(text: &str) -> String {
        Source::from_text("w", text.to_owned()).parse::<BTreeMap<String, i64>>().unwrap_err().to_string()
    }

    #[test]
    fn a_look_alike_at_an_error_is_named() {
        for (text, name) in [
            ("nodes\u{a0}= 3", "U+00A0"),
            ("nodes =\u{a0}3", "U+00A0"),
            ("nodes = 3\u{a0}", "U+00A0"),
            ("nodes = 3\n\u{a0}\n", "U+00A0"),
            ("nodes = 3\n\u{feff}more = 1", "U+FEFF"),
            ("all\u{2011}nodes = 3", "U+2011"),
            ("nodes = \"three\u{201d}", "U+201D"),
            ("nodes = \u{2212}3", "U+2212"),
        ] {
            assert!(error(text).contains(name), "{}", error(text));
        }
    }

    #[test]
    fn it_hides_no_other_cause_and_one_elsewhere_is_not_blamed() {
        assert!(error("nodes = '3\u{a0}'").contains("write a whole number"));
        assert!(!error("# \u{2014}\nnodes = 'x' # \u{2014}").contains("U+"));
    }
}

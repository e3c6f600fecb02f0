//! Labels every stage of a Dockerfile. Pure.
//!
//! The engine labels only a build's last image. Earlier stages, and what a failed build leaves, could
//! then never be recognised as ours.

use super::IMAGE_LABEL;

/// A Dockerfile with a `LABEL` after each `FROM`.
pub struct Labelled {
    pub text: String,
    /// The numbers of the added lines.
    added: Vec<usize>,
}

impl Labelled {
    pub fn new(original: &str) -> Self {
        let (mut lines, mut added) = (Vec::new(), Vec::new());
        let (mut instruction, label) = (None, format!("LABEL {IMAGE_LABEL}=built"));
        for line in original.lines() {
            lines.push(line);
            let Some(word) = line.split_whitespace().next().filter(|word| !word.starts_with('#')) else {
                continue;
            };
            instruction.get_or_insert(word);
            if !line.trim_end().ends_with('\\')
                && instruction.take().is_some_and(|word| word.eq_ignore_ascii_case("FROM"))
            {
                lines.push(&label);
                added.push(lines.len());
            }
        }
        Self { text: lines.join("\n") + "\n", added }
    }

    /// An error of the engine's, with its line number counted in the user's file.
    pub fn in_original_lines(&self, error: &str) -> String {
        let renumbered = error.split_once("line ").and_then(|(before, rest)| {
            let (number, after) = rest.split_once(':')?;
            let number: usize = number.parse().ok().filter(|_| before.contains("parse error"))?;
            let original = number - self.added.partition_point(|added| *added < number);
            Some(format!("{before}line {original}:{after}"))
        });
        renumbered.unwrap_or_else(|| error.to_owned())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_stage_is_labelled_and_errors_keep_their_lines() {
        let labelled =
            super::Labelled::new("from a \\\n# why\n  AS b\nRUN python -c \\\n from x\nFROM c\nCOPPY d");
        let label = "LABEL dethrone.image=built";
        let expected = format!(
            "from a \\\n# why\n  AS b\n{label}\nRUN python -c \\\n from x\nFROM c\n{label}\nCOPPY d\n"
        );
        assert_eq!(labelled.text, expected);
        assert_eq!(labelled.in_original_lines("parse error line 9: COPPY"), "parse error line 7: COPPY");
    }
}

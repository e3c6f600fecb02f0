//! Any text as a `.dockerignore` or a Dockerfile.

use std::path::Path;

use super::archive::Ignored;
use super::dockerfile::{self, Labelled};

/// No directory is skipped if a file in it is wanted.
pub fn ignore_list(text: &str) {
    let Ok(ignored) = Ignored::parse(text) else { return };
    for file in ["a/b/c", "a/a.log", "target/release/node"].map(Path::new) {
        let mut dirs = file.ancestors().filter(|dir| !dir.as_os_str().is_empty());
        assert!(ignored.has(file) || !dirs.any(|dir| ignored.prunes(dir)), "{} is lost", file.display());
    }
}

/// Labelling only adds lines, and an error about one of the user's lines gets that line's own number.
pub fn dockerfile(text: &str) {
    if text.contains("LABEL ours") {
        return;
    }
    let labelled = Labelled::new(text, "ours");
    let kept = (1..).zip(labelled.text.split('\n')).filter(|(_, line)| *line != "LABEL ours");
    let kept: Vec<(usize, &str)> = kept.collect();
    for (index, line) in text.lines().enumerate() {
        let error = |number: usize| format!("parse error on line {number}: no");
        assert_eq!(
            (labelled.in_original_lines(&error(kept[index].0)), kept[index].1),
            (error(index + 1), line)
        );
    }
    assert!(dockerfile::first_heredoc(text).is_none_or(|line| line < text.lines().count()));
    assert!(dockerfile::platform_arguments(text).iter().all(|name| text.contains(name)));
}

//! No file of `src/` imports another file that imports it back, directly or through others.
//!
//! An import is a private `use`, or a path in the code that begins with `crate::` or `super::`. It points at the file
//! that defines the item, so re-exports are followed and are no imports themselves. Test code is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

/// The path of a module or an item, without the leading `crate`.
type ItemPath = Vec<String>;

/// For each module, the modules that it imports from, each with one of the imported names.
type Graph = BTreeMap<ItemPath, BTreeMap<ItemPath, String>>;

/// An item that a file mentions.
struct Reference {
    path: ItemPath,
    /// The name that a `use` at the top level gives the item. Other files can import it by that name.
    name: Option<String>,
    is_reexport: bool,
}

/// The module that a file defines, from the file's path below `src/`.
fn module_of(file: &str) -> ItemPath {
    let parts = file.trim_end_matches(".rs").split('/');
    parts.filter(|part| !["mod", "lib"].contains(part)).map(Into::into).collect()
}

/// Expands a tree such as `a::{self, b::{c, d as e}}` into one path for each leaf.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.trim().split_once('{') else {
        return Vec::from_iter(Some(tree.trim().to_owned()).filter(|leaf| !leaf.is_empty()));
    };
    let mut depth = 0;
    let branches = rest.strip_suffix('}').unwrap().split(|character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    });
    branches.flat_map(expand).map(|leaf| format!("{prefix}{leaf}").replace("::self", "")).collect()
}

/// Resolves a path that is written in `module`. A path into another crate gives `None`.
fn resolve(module: &[String], path: &str, modules: &BTreeSet<ItemPath>) -> Option<ItemPath> {
    let first = path.split("::").next()?;
    let is_child = modules.contains(&[module, &[first.to_owned()]].concat());
    if !is_child && !["crate", "super", "self"].contains(&first) {
        return None;
    }
    let mut resolved = module.to_vec();
    for part in path.split("::") {
        match part {
            "crate" => resolved.clear(),
            "super" => _ = resolved.pop(),
            "self" => {}
            name => resolved.push(name.to_owned()),
        }
    }
    Some(resolved)
}

/// The references of each module. `files` has the path below `src/` and the text of each file.
fn references(files: &[(String, String)]) -> BTreeMap<ItemPath, Vec<Reference>> {
    let comment = Regex::new(r"(?m)^ *//.*").unwrap();
    let statement = Regex::new(r"(?m)^( *)(pub(?:\([a-z]+\))? )?use ([^;]*);").unwrap();
    let inline_path = Regex::new(r"\b(?:crate|super)(?:::\w+)+").unwrap();
    let inline_module = Regex::new(r"(?ms)^(?:pub(?:\([a-z]+\))? )?mod \w+ \{$.*?^\}").unwrap();
    let modules = BTreeSet::from_iter(files.iter().map(|(file, _)| module_of(file)));
    let references_of = |(file, text): &(String, String)| {
        let module = module_of(file);
        let code = comment.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
        // In an inline module, `super` means the file itself.
        let code =
            inline_module.replace_all(&code, |found: &regex::Captures| found[0].replace("super::", "self::"));
        let mut references = Vec::new();
        for found in statement.captures_iter(&code) {
            for leaf in expand(&found[3]) {
                let (path, alias) = leaf.split_once(" as ").unwrap_or((&leaf, &leaf));
                let name = alias.rsplit("::").next().filter(|_| found[1].is_empty()).map(Into::into);
                let is_reexport = found.get(2).is_some();
                references.extend(resolve(&module, path, &modules).map(|path| Reference {
                    path,
                    name,
                    is_reexport,
                }));
            }
        }
        for found in inline_path.find_iter(&statement.replace_all(&code, "")) {
            let path = resolve(&module, found.as_str(), &modules).unwrap();
            references.push(Reference { path, name: None, is_reexport: false });
        }
        (module, references)
    };
    files.iter().map(references_of).collect()
}

/// The module that defines an item.
fn defining_module(item: &[String], references: &BTreeMap<ItemPath, Vec<Reference>>) -> ItemPath {
    let length = (0..=item.len()).rfind(|&length| references.contains_key(&item[..length])).unwrap();
    let (module, rest) = item.split_at(length);
    let Some((name, rest)) = rest.split_first() else { return module.to_vec() };
    match references[module].iter().find(|reference| reference.name.as_ref() == Some(name)) {
        Some(reference) if reference.path != item[..=length] => {
            defining_module(&[&reference.path, rest].concat(), references)
        }
        _ => module.to_vec(),
    }
}

fn import_graph(files: &[(String, String)]) -> Graph {
    let references = references(files);
    let imports_of = |module: &ItemPath| {
        let imports = references[module].iter().filter(|reference| !reference.is_reexport);
        let edges =
            imports.map(|import| (defining_module(&import.path, &references), import.path.join("::")));
        edges.filter(|(target, _)| target != module).collect()
    };
    references.keys().map(|module| (module.clone(), imports_of(module))).collect()
}

fn reaches(graph: &Graph, from: &ItemPath, to: &ItemPath) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
    while let Some(module) = pending.pop() {
        pending.extend(graph[module].keys().filter(|&next| seen.insert(next)));
    }
    seen.contains(to)
}

/// Describes each import that is part of a cycle.
fn cyclic_imports(files: &[(String, String)]) -> Vec<String> {
    let graph = import_graph(files);
    let mut cyclic = Vec::new();
    for (module, imports) in &graph {
        for (target, item) in imports.iter().filter(|(target, _)| reaches(&graph, target, module)) {
            cyclic.push(format!("{} imports {item} from {}", module.join("::"), target.join("::")));
        }
    }
    cyclic
}

#[test]
fn no_files_import_each_other() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&source).into_iter().map(Result::unwrap) {
        let file = entry.path().strip_prefix(&source).unwrap().to_str().unwrap().to_owned();
        // The vDSO and `main.rs` are crates of their own.
        let is_left_out =
            module_of(&file).iter().any(|part| ["tests", "vdso", "main"].contains(&part.as_str()));
        if file.ends_with(".rs") && !is_left_out {
            files.push((file, std::fs::read_to_string(entry.path()).unwrap()));
        }
    }
    assert!(files.len() > 100);
    let cyclic = cyclic_imports(&files);
    assert!(cyclic.is_empty(), "these imports form cycles:\n{}", cyclic.join("\n"));
}

#[test]
fn a_cycle_is_found_through_a_reexport_or_an_inline_path_but_not_through_comments_or_tests() {
    let with_second_file = |code: &str| {
        let files = [
            ("lib.rs", "mod a;\nmod b;"),
            ("a/mod.rs", "mod inner;\npub use inner::{Other, Thing as Renamed};"),
            ("a/inner.rs", "use crate::{b::{self, B}};"),
            ("b.rs", code),
        ];
        cyclic_imports(&files.map(|(file, text)| (file.to_owned(), text.to_owned())))
    };
    for code in ["use crate::a::Renamed;", "fn f() { super::a::Renamed::new(); }"] {
        assert_eq!(with_second_file(code).len(), 2, "{code}");
    }
    for code in [
        "use crate::a::DefinedInTheParent;",
        "/// See [`crate::a::Renamed`].",
        "#[cfg(test)]\nmod tests {\n    use crate::a::Renamed;\n}",
    ] {
        assert_eq!(with_second_file(code), [""; 0], "{code}");
    }
}

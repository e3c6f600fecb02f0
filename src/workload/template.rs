//! Templates and expressions. They are MiniJinja in strict mode, so that a typo is an error and never a silent false.

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind, merge_maps};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use regex::Regex;
use serde::Serialize;

use crate::model::text;
use crate::transport::{Invalid, Query};

/// MiniJinja parses a chain of operators or of `elif` by recursion, and bounds only brackets and blocks.
const MAX_EXPRESSION_BYTES: usize = 2048;
const MAX_ELIFS: usize = 250;

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)\{[{%]\s*(.*?)\s*(?:[}%]\}|\z)").expect("it is a valid pattern"));

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(10_000_000));
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    // Programs expect `true`, where MiniJinja prints `True`.
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Bool => Ok(write!(out, "{}", value.is_true())?),
        _ => minijinja::escape_formatter(out, state, value),
    });
    super::filters::add_to(&mut environment);
    environment
});

/// The variables that a template or an expression can see.
#[derive(Clone, Debug)]
pub struct Variables(Value);

impl Variables {
    /// A scope whose variables are the fields of `variables`.
    pub fn new(variables: impl Serialize) -> Self {
        Self(Value::from(Serde(variables)))
    }

    /// A copy of this scope that also has the fields of `variables`.
    pub fn with(&self, variables: impl Serialize) -> Self {
        Self(merge_maps([self.0.clone(), Self::new(variables).0]))
    }

    pub fn render_query(&self, query: &Query) -> Result<Query, Invalid> {
        query.render(|template| render(template, self))
    }

    /// Describes the first of some dotted paths that is undefined, and suggests a correction.
    fn undefined_path(&self, paths: HashSet<String>) -> Option<String> {
        let mut paths = Vec::from_iter(paths);
        paths.sort();
        paths.retain(|path| ENVIRONMENT.globals().all(|(global, _)| global != path));
        paths.iter().find_map(|path| {
            let mut parent = self.0.clone();
            for name in path.split('.') {
                let child = parent.get_attr(name).unwrap_or_default();
                if child.is_undefined() {
                    if parent.kind() != ValueKind::Map {
                        return Some(format!("`{path}` is undefined"));
                    }
                    let keys: Vec<String> = parent.try_iter().ok()?.map(|key| key.to_string()).collect();
                    let hint = text::suggest(name, keys.iter().take(40).map(String::as_str));
                    return Some(format!("`{path}` is undefined; {hint}"));
                }
                parent = child;
            }
            None
        })
    }
}

fn describe(error: &Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{}: {detail}", error.kind()))
}

fn check_length(expression: &str) -> Result<(), String> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(format!(
            "an expression is longer than the limit of {MAX_EXPRESSION_BYTES} bytes; close it, or move its data to [params]"
        ));
    }
    Ok(())
}

fn check_size(template: &str) -> Result<(), String> {
    let mut elifs = 0;
    for tag in TAG.captures_iter(template) {
        check_length(&tag[1])?;
        elifs += usize::from(tag[1].trim_start_matches(['-', '+']).trim_start().starts_with("elif"));
    }
    if elifs > MAX_ELIFS {
        return Err(format!(
            "it has more than the limit of {MAX_ELIFS} `elif`s; look the value up in a list"
        ));
    }
    Ok(())
}

pub fn render(template: &str, scope: &Variables) -> Result<String, String> {
    if !template.contains('{') {
        return Ok(template.to_owned());
    }
    // Requests are rendered for every operation, and are short.
    if template.len() > MAX_EXPRESSION_BYTES {
        check_size(template)?;
    }
    let template = ENVIRONMENT.template_from_str(template).map_err(|error| describe(&error))?;
    template.render(scope.0.clone()).map_err(|error| {
        let paths = (error.kind() == ErrorKind::UndefinedError).then(|| template.undeclared_variables(true));
        paths.and_then(|paths| scope.undefined_path(paths)).unwrap_or_else(|| describe(&error))
    })
}

/// An expression over a reply.
#[derive(Debug)]
pub struct Expression {
    key: &'static str,
    pub source: String,
    compiled: minijinja::Expression<'static, 'static>,
}

impl Expression {
    /// Compiles the value of `key`. It may use what `scope` has, and any field of `json` or `reply`.
    pub fn new(key: &'static str, source: &str, scope: &Variables) -> Result<Self, String> {
        if source.trim_start().starts_with("{{") {
            return Err(format!("`{key}` is an expression, not a template; leave out the braces"));
        }
        check_length(source)?;
        let compiled = ENVIRONMENT.compile_expression_owned(source.to_owned()).map_err(|e| describe(&e))?;
        let mut paths = compiled.undeclared_variables(true);
        paths.retain(|path| !path.starts_with("json.") && !path.starts_with("reply."));
        scope.undefined_path(paths).map_or(Ok(Self { key, source: source.to_owned(), compiled }), Err)
    }

    /// Refuses a filter or a test that does not exist, if an evaluation in `scope` comes to it.
    pub fn check_names(&self, scope: &Variables) -> Result<(), String> {
        match self.compiled.eval(scope.0.clone()) {
            Err(error) if matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest) => {
                Err(self.error(&describe(&error)))
            }
            _ => Ok(()),
        }
    }

    /// Whether the expression reads this variable.
    pub fn uses(&self, name: &str) -> bool {
        self.compiled.undeclared_variables(false).contains(name)
    }

    /// Evaluates the expression. An undefined result is an error.
    pub fn value(&self, scope: &Variables) -> Result<serde_json::Value, String> {
        let error = match self.compiled.eval(scope.0.clone()) {
            Ok(value) if value.is_undefined() => Error::from(ErrorKind::UndefinedError),
            Ok(value) => return serde_json::to_value(&value).map_err(|error| self.error(&error.to_string())),
            Err(error) => error,
        };
        let undefined_path = scope.undefined_path(self.compiled.undeclared_variables(true));
        Err(self.error(&undefined_path.unwrap_or_else(|| describe(&error))))
    }

    /// Evaluates the expression as a boolean. Any other result is an error, even the text `"false"`.
    pub fn holds(&self, scope: &Variables) -> Result<bool, String> {
        let value = self.value(scope)?;
        value.as_bool().ok_or_else(|| self.error(&format!("it must be true or false, not {value}")))
    }

    /// An error message that names this expression's key.
    pub fn error(&self, problem: &str) -> String {
        format!("`{}`: {}", self.key, text::excerpt(problem, 300))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_is_read_up_to_the_limit_and_refused_past_it() {
        let scope = Variables::new(serde_json::json!({"a": 1}));
        for (before, after) in [("-", ""), ("", "+a"), ("not ", "")] {
            let chain = |count| format!("{}a{}", before.repeat(count), after.repeat(count));
            let most = (MAX_EXPRESSION_BYTES - 1) / (before.len() + after.len());
            assert!(Expression::new("leads", &chain(most), &scope).is_ok());
            assert!(Expression::new("leads", &chain(most + 1), &scope).unwrap_err().contains("limit"));
            assert!(render(&format!("{{{{ {}", chain(200_000)), &scope).unwrap_err().contains("limit"));
        }
        let branches = |count| format!("{{% if a %}}yes{}{{% endif %}}", "{%- elif a %}".repeat(count));
        assert_eq!(render(&branches(MAX_ELIFS), &scope).unwrap(), "yes");
        assert!(render(&branches(MAX_ELIFS + 1), &scope).unwrap_err().contains("limit"));
    }
}

//! A client's line, with the five fields that every one has converted and the others still JSON text.
//!
//! [`Line::parse`] converts as it reads, which saves a fifth of the time that `check` takes. Whatever it declines goes to
//! [`Line::from_fields`], which knows every spelling and says what is wrong. Where both accept a line they agree.

use std::borrow::Cow;

use serde::Deserialize;

use super::fields::{self, Field, Fields};
use super::setup::Setup;
use super::{Kind, Model, Phase};

/// An invocation or a completion, whose `f` fits the header's model.
#[derive(Debug, Deserialize)]
pub struct Line<'a> {
    pub time: u64,
    pub process: u64,
    #[serde(rename = "type")]
    pub phase: Phase,
    pub f: Kind,
    #[serde(borrow)]
    pub node: Cow<'a, str>,
    #[serde(rename = "final")]
    pub is_final: Field<'a>,
    #[serde(default, deserialize_with = "fields::even_null")]
    pub value: Field<'a>,
    pub leads: Field<'a>,
    pub epoch: Field<'a>,
    pub leader: Field<'a>,
    pub group: Field<'a>,
    pub key: Field<'a>,
    pub error: Field<'a>,
    pub unreadable: Field<'a>,
    pub redirect: Field<'a>,
    // A header's fields mean nothing here, but to repeat one is damage on any line.
    #[serde(rename = "format")]
    _format: Field<'a>,
    #[serde(rename = "promises")]
    _promises: Field<'a>,
}

impl<'a> Line<'a> {
    /// Reads a line that is a client's, and spelt as usual.
    pub fn parse(json: &'a str, setup: &Setup) -> Option<Self> {
        serde_json::from_str(json).ok().filter(|line: &Self| fit(line.f, setup.model).is_ok())
    }

    pub fn from_fields(fields: &Fields<'a>, setup: &Setup) -> Result<Self, String> {
        let kinds = r#""probe", or an operation of the model, such as "add", "read", "write" or "cas""#;
        Ok(Self {
            time: fields.time()?,
            process: fields::required(fields.process, "process", r#"a whole number or "nemesis""#)?,
            phase: fields.phase()?,
            f: fit(fields::required(fields.f, "f", kinds)?, setup.model)?,
            node: fields::name(fields.node, "node")?
                .ok_or("`node` is missing; add the name of the node that was asked")?,
            is_final: fields.is_final,
            value: fields.value,
            leads: fields.leads,
            epoch: fields.epoch,
            leader: fields.leader,
            group: fields.group,
            key: fields.key,
            error: fields.error,
            unreadable: fields.unreadable,
            redirect: fields.redirect,
            _format: fields.format,
            _promises: fields.promises,
        })
    }
}

/// A history with no model may have a set's operations and a register's.
fn fit(kind: Kind, model: Option<Model>) -> Result<Kind, String> {
    let has = |model: Model| model.name_of(kind).is_some();
    match model {
        _ if kind == Kind::Probe => Ok(kind),
        Some(model) if has(model) => Ok(kind),
        Some(model) => Err(format!("{}; correct `f`, or the model", model.lacks(&kind.name()))),
        None if has(Model::Set) || has(Model::Register) => Ok(kind),
        None => Err(format!("`{}` needs a model; name it in the header, or with --model", kind.name())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_is_read_quickly_is_read_the_same_slowly() {
        let usual =
            [("time", "1"), ("process", "2"), ("type", r#""ok""#), ("f", r#""add""#), ("node", r#""n""#)];
        let odd = r#"0 -0 -1 1.0 1e2 18446744073709551616 null true [] {"ok":null} "" "7" "nemesis" "cas"
            "\u006fk" "\ud800""#;
        let setup = Setup { model: Some(Model::Set), ..Setup::default() };
        let mut accepted = 0;
        for name in ["time", "process", "type", "f", "node", "value", "format", "promises", "other"] {
            for (value, times) in odd.split_whitespace().flat_map(|value| [(value, 1), (value, 2)]) {
                let pairs = usual.into_iter().filter(|pair| pair.0 != name).chain(vec![(name, value); times]);
                let pairs: Vec<_> = pairs.map(|(name, value)| format!(r#""{name}":{value}"#)).collect();
                let json = format!("{{{}}}", pairs.join(","));
                let Some(quick) = Line::parse(&json, &setup) else { continue };
                let slow = Line::from_fields(&serde_json::from_str(&json).unwrap(), &setup).unwrap();
                assert_eq!(format!("{quick:?}"), format!("{slow:?}"));
                accepted += 1;
            }
        }
        assert!(accepted > 0);
    }
}

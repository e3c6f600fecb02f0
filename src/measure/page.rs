//! The page of a measurement, with its tables and plots.

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::context;
use minijinja::value::Serde;
use serde_json::json;

use super::plots::Plot;
use super::results::Measurement;
use crate::model::text::command;
use crate::report::fill;

pub fn measurement_page(account: &Measurement, plots: &[Plot]) -> String {
    let plots =
        plots.iter().map(|plot| json!({"title": plot.title, "base64": BASE64_STANDARD.encode(&plot.svg)}));
    fill(
        "measurement.html",
        context! {
            title => account.title.as_str(),
            command => command(&account.command),
            notes => Serde(account.notes()),
            tables => Serde(account.tables()),
            legend => Measurement::LEGEND,
            plots => Serde(Vec::from_iter(plots)),
        },
    )
}

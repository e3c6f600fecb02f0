//! The command line's changes to a workload.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Choices {
    pub variant: Option<String>,
    pub settings: Vec<(String, String)>,
    pub nodes: Option<i64>,
    pub image: Option<String>,
    /// The values of `--promise`.
    pub promises: Vec<String>,
    pub speed: Option<f64>,
}

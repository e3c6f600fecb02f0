//! `dethrone list`: what is built in.

use std::collections::BTreeSet;

use super::output::print;
use super::{Exit, Failure};
use crate::model::{Property, text};
use crate::plan;
use crate::plan::Plan;
use crate::workload::{self, Choices, Outline, Workload};

pub fn main() -> Result<Exit, Failure> {
    let row = |name: &str, description: &str| format!("  {name:<30}  {description}\n");
    let mut listing =
        "Workloads (dethrone run NAME); each can run here unless it says otherwise\n".to_owned();
    for source in workload::BUILT_IN.all() {
        let outline = Outline::of(&source)?;
        listing += &row(&source.name, &outline.description);
        let workload = Workload::load(&source, &Choices::default())?;
        let lacking = BTreeSet::from_iter(workload.unmet_needs().into_iter().map(|need| &need.from));
        if !lacking.is_empty() {
            listing += &row("  cannot run here", &format!("install {}", text::listed(lacking, 5)));
        }
        listing
            .extend(outline.variants.iter().map(|(name, about)| row(&format!("  --variant {name}"), about)));
    }
    listing += "\nPlans (--nemesis NAME)\n";
    for source in plan::BUILT_IN.all() {
        listing += &row(&source.name, &Plan::description(&source)?);
    }
    listing += "\nProperties (--promise NAME)\n";
    listing.extend(Property::ALL.map(|property| row(property.name(), property.meaning())));
    print(&listing)?;
    Ok(Exit::Passed)
}

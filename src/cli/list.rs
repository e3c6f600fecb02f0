//! `dethrone list`: what is built in.

use std::collections::BTreeSet;

use super::Failure;
use super::output::print;
use crate::model::{Property, text};
use crate::plan::{self, Plan};
use crate::workload::{self, Choices, Outline, Workload};

pub fn main() -> Result<(), Failure> {
    let row = |name: &str, description: &str| format!("  {name:<30}  {description}\n");
    let mut list = "Workloads (dethrone run NAME); each can run here unless it says otherwise\n".to_owned();
    for source in workload::BUILT_IN.all() {
        let outline = Outline::of(&source)?;
        list += &row(&source.name, &outline.description);
        let workload = Workload::load(&source, &Choices::default())?;
        let missing = BTreeSet::from_iter(workload.unmet_needs().into_iter().map(|need| &need.from));
        if !missing.is_empty() {
            list += &row("  cannot run here", &format!("install {}", text::listed(missing, 5)));
        }
        list.extend(outline.variants.iter().map(|(name, about)| row(&format!("  --variant {name}"), about)));
    }
    list += "\nPlans (--nemesis NAME)\n";
    for source in plan::BUILT_IN.all() {
        list += &row(&source.name, &Plan::description(&source)?);
    }
    list += "\nProperties (--promise NAME)\n";
    list.extend(Property::built_in().map(|property| row(property.name(), property.meaning())));
    Ok(print(&list)?)
}

//! `dethrone list`: what is built in.

use super::output::print;
use super::{Exit, Failure};
use crate::model::Property;
use crate::nemesis::{self, Plan};
use crate::workload::{self, Outline};

pub fn main() -> Result<Exit, Failure> {
    let row = |name: &str, description: &str| format!("  {name:<32}{description}\n");
    let mut listing = "Workloads (dethrone run NAME)\n".to_owned();
    for source in workload::BUILT_IN.all() {
        let outline = Outline::of(&source)?;
        listing += &row(&source.name, &outline.description);
        listing
            .extend(outline.variants.iter().map(|(name, about)| row(&format!("  --variant {name}"), about)));
    }
    listing += "\nPlans (--nemesis NAME)\n";
    for source in nemesis::BUILT_IN.all() {
        listing += &row(&source.name, &Plan::description(&source)?);
    }
    listing += "\nProperties (--promise NAME)\n";
    listing.extend(Property::ALL.map(|property| row(property.name(), property.meaning())));
    print(&listing)?;
    Ok(Exit::Passed)
}

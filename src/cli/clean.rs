//! `dethrone clean`: removes what runs have left in Docker.

use super::output::print;
use super::{Exit, Failure};
use crate::model::text::counted;
use crate::runtime::docker::host;

pub fn main() -> Result<Exit, Failure> {
    let cleaned = host::clean()?;
    let (containers, volumes) =
        (counted(cleaned.containers, "container"), counted(cleaned.volumes, "volume"));
    print(&format!("Removed {containers}, {volumes} and {}.\n", counted(cleaned.images, "image")))?;
    if cleaned.runs_in_progress > 0 {
        print(&format!(
            "Left {} in progress alone, and therefore the images too.\n",
            counted(cleaned.runs_in_progress, "run")
        ))?;
    }
    Ok(Exit::Passed)
}

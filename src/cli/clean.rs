//! `dethrone clean`: removes what runs have left in Docker.

use super::output::print_line;
use crate::model::text::counted;
use crate::runtime::docker::host;

pub fn main() -> anyhow::Result<()> {
    let cleaned = host::clean()?;
    let containers = counted(cleaned.containers, "container");
    let (volumes, images) = (counted(cleaned.volumes, "volume"), counted(cleaned.images, "image"));
    print_line(format!("Removed {containers}, {volumes} and {images}."))?;
    if cleaned.runs_in_progress > 0 {
        let runs = counted(cleaned.runs_in_progress, "run");
        print_line(format!("Left {runs} in progress alone, and therefore the images too."))?;
    }
    Ok(())
}

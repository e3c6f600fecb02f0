//! The outside of the Docker runtime: everything that speaks to the engine.
//!
//! A member of the `docker` group cannot enter a container's namespaces, so the controller runs in a
//! container too. Nothing is mounted from the host: files go in through the engine's API and results
//! come out as the controller's messages, so the engine may be on another machine.

pub mod archive;
mod build;
mod builder;
mod clean;
mod command;
pub mod containers;
mod describe;
mod dockerfile;
mod endpoint;
pub mod engine;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
pub mod images;
mod mounts;
pub mod owner;
pub mod payload;
pub mod removal;
mod service;

pub use clean::clean;
pub use describe::describe;
pub use engine::is_reachable;

/// The label of every container and volume of a run. Its value names the run's owner.
const RUN_LABEL: &str = "dethrone.run";

/// On one volume of each run: when it began, in seconds since 1970.
const BEGAN_LABEL: &str = "dethrone.began";

/// The label of every image that we build. Containers inherit it, so it must differ from theirs.
const IMAGE_LABEL: &str = "dethrone.image";

/// How the name of every image that we build begins.
const IMAGE_PREFIX: &str = "dethrone-built/";

/// Whether an image with our label has only names of ours. One that somebody has named, or built on ours, is theirs.
fn is_ours(image: &bollard::models::ImageSummary) -> bool {
    image.repo_tags.iter().all(|name| is_our_name(name) || name.starts_with("<none>"))
}

fn is_our_name(name: &str) -> bool {
    // Podman spells a name out with a registry.
    let short = name.strip_prefix("docker.io/").or(name.strip_prefix("localhost/"));
    short.unwrap_or(name).starts_with(IMAGE_PREFIX)
}

/// Returns a name for an image that no other has.
fn temporary_name() -> String {
    format!("{IMAGE_PREFIX}new:{:016x}", rand::random::<u64>())
}

//! Builds one image with `docker build`.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::Docker;
use bollard::query_parameters::{ListImagesOptionsBuilder, RemoveImageOptions, TagImageOptionsBuilder};
use bytes::Bytes;
use tokio::process::Command;

use super::archive::{Archive, ignore_list};
use super::builder::{Builder, Kind, add_argument};
use super::command::{self, Failed};
use super::dockerfile::Labelled;
use super::engine::{error_message, labelled};
use super::{IMAGE_LABEL, IMAGE_PREFIX, is_ours, temporary_name};
use crate::journal::Message;
use crate::model::text;
use crate::workload::Build;

/// What the Dockerfile is called in a context that we pack.
const PACKED_DOCKERFILE: &str = ".dethrone.Dockerfile";

const MAX_DOCKERFILE_MIB: u64 = 1;

const LOCK_INTERVAL: Duration = Duration::from_millis(50);

/// How the lines begin that are only about a builder's internals.
const NOISE: [&str; 9] = [
    "--->",
    "-->",
    "Removing intermediate container",
    "Sending build context",
    "DEPRECATED: The legacy builder",
    "Install the buildx component",
    "BuildKit is currently disabled",
    "environment-variable.",
    "https://docs.docker.com/go/buildx/",
];

/// Returns the id of the image. `send` receives the progress, and `results` is left out of the context.
pub async fn build(docker: &Docker, send: fn(Message), results: &Path, build: &Build) -> Result<String> {
    let path = build.dockerfile.display();
    send(Message::Milestone(format!("Building {path}")));
    let file = File::open(&build.dockerfile).with_context(|| format!("cannot read {path}"))?;
    // The clusters of a hunt take turns, so that one builds and the others find its image in the cache. On a file system
    // with no locks they only repeat the work.
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        send(Message::Preparing(format!("Waiting for another build of {path}")));
        tokio::time::sleep(LOCK_INTERVAL).await;
    }
    let text = text::read_text(&file, MAX_DOCKERFILE_MIB).with_context(|| format!("cannot read {path}"))?;
    let builder = Builder::find(docker).await.with_context(|| format!("cannot build {path}"))?;
    builder.check(build, &text).await?;

    // Builders disagree on what an image's id is, so the image is found by a name that no other build has.
    let name = temporary_name();
    let mut command = builder.command(&name);
    command.args(&build.options);
    build.arguments.iter().for_each(|(name, value)| add_argument(&mut command, name, value));
    let job = Job {
        docker,
        send,
        results,
        build,
        text: &text,
        label: format!("{IMAGE_LABEL}={}", hash(&build.dockerfile)),
    };
    let outcome = match builder.kind {
        Kind::BuildKit => job.run_with_buildkit(command).await?,
        Kind::Legacy | Kind::Buildah => job.run_in_layers(command).await?,
    };
    if let Err(Failed(output)) = outcome {
        let advice = match builder.kind {
            Kind::BuildKit | Kind::Buildah => String::new(),
            Kind::Legacy => format!(" If it needs BuildKit, {}.", builder.upgrade_advice()),
        };
        bail!(
            "the build of {path} failed:{output}\nFix the Dockerfile, or run `docker login` if a registry refused.{advice}"
        );
    }
    let image = docker.inspect_image(&name).await.with_context(|| {
        format!("`docker build` built {path}, but the engine does not have the image; see that `docker` uses the same engine")
    })?;
    let lasting =
        TagImageOptionsBuilder::new().repo(&format!("{IMAGE_PREFIX}node")).tag(&hash(build)).build();
    let rename = async {
        docker.tag_image(&name, Some(lasting)).await?;
        docker.remove_image(&name, None::<RemoveImageOptions>, None).await
    };
    rename
        .await
        .map_err(|error| anyhow!("Docker cannot name the image of {path}: {}", error_message(&error)))?;
    image.id.context("the engine did not say which image it built")
}

fn hash(value: impl Hash) -> String {
    format!("{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(value))
}

struct Job<'a> {
    docker: &'a Docker,
    send: fn(Message),
    results: &'a Path,
    build: &'a Build,
    /// The Dockerfile's text.
    text: &'a str,
    /// The label of what is built from this Dockerfile, as `KEY=VALUE`.
    label: String,
}

impl Job<'_> {
    async fn run_with_buildkit(&self, mut command: Command) -> Result<Result<(), Failed>> {
        let Build { context, dockerfile, .. } = self.build;
        let results = self.results.strip_prefix(context).ok().filter(|path| *path != Path::new(""));
        let copy = results.map(|results| self.copy_dockerfile(results)).transpose()?;
        command.arg(format!("--label={}", self.label)).arg("--file");
        command.arg(copy.as_ref().map_or(dockerfile, |copy| &copy.0)).arg("--").arg(context);
        command::run(command, Bytes::new(), |line| self.show(line)).await
    }

    /// No option leaves a directory out of the context, but an ignore list beside the Dockerfile replaces the context's.
    fn copy_dockerfile(&self, results: &Path) -> Result<DockerfileCopy> {
        let list = ignore_list(&self.build.context, Some(&self.build.dockerfile))?.unwrap_or_default();
        let escape = |it: char| if r"\*?[]".contains(it) { format!(r"\{it}") } else { it.to_string() };
        let pattern = String::from_iter(results.to_string_lossy().chars().map(escape));
        let dir = self.results.join(format!(".build-{:08x}", rand::random::<u32>()));
        let copy = DockerfileCopy(dir.join(self.build.dockerfile.file_name().unwrap_or_default()));
        let written = fs::create_dir(&dir).and_then(|()| fs::write(&copy.0, self.text)).and_then(|()| {
            fs::write(copy.0.with_added_extension("dockerignore"), format!("{list}\n/{pattern}\n"))
        });
        written.with_context(|| {
            format!("cannot write to {} (name another directory with --results)", dir.display())
        })?;
        Ok(copy)
    }

    /// The other builders make an image of each step, and read only the context's own ignore list. So they get a packed
    /// context, and a label in each stage.
    async fn run_in_layers(&self, mut command: Command) -> Result<Result<(), Failed>> {
        let (dockerfile, mut context) = (Labelled::new(self.text, &self.label), Archive::new());
        context.add_context(self.build, self.results, PACKED_DOCKERFILE, &dockerfile.text)?;
        command.args(["--file", PACKED_DOCKERFILE, "-"]);
        let earlier = self.layers().await?;
        let follow = |line: &str| self.show(&dockerfile.in_original_lines(line));
        let outcome = command::run(command, context.finish()?, follow).await?;
        if outcome.is_err() {
            // Removing an image can reveal the one that it was built from.
            let mut seen = earlier;
            while let Some(id) = self.layers().await?.into_iter().find(|id| !seen.contains(id)) {
                _ = self.docker.remove_image(&id, None::<RemoveImageOptions>, None).await;
                seen.insert(id);
            }
        }
        Ok(outcome)
    }

    /// The ids of the images that were built from this Dockerfile, and that no other image is built on.
    async fn layers(&self) -> Result<BTreeSet<String>> {
        let options = ListImagesOptionsBuilder::new().filters(&labelled(&self.label)).build();
        let images = self.docker.list_images(Some(options)).await.context("cannot list images")?;
        Ok(images.into_iter().filter(is_ours).map(|image| image.id).collect())
    }

    /// Shows a line of the builder's, and returns it unless it is noise.
    fn show(&self, line: &str) -> Option<String> {
        if line.contains(IMAGE_LABEL) || NOISE.iter().any(|noise| line.trim_start().starts_with(noise)) {
            return None;
        }
        // BuildKit begins each line of its progress with the number of the step, and repeats a failed step's at the end.
        let progress = line.strip_prefix('#').and_then(|line| Some(line.split_once(' ')?.1));
        let shown = progress.unwrap_or(line);
        let is_step = match progress {
            Some(text) => text.starts_with('[') && !text.starts_with("[internal]"),
            None => line.starts_with("Step ") || line.split(' ').take(2).any(|word| word == "STEP"),
        };
        let message = if is_step { Message::Milestone } else { Message::Preparing };
        (self.send)(message(format!("Building {}: {shown}", self.build.dockerfile.display())));
        let is_internal =
            ["[internal]", "DONE ", "CACHED", "transferring "].iter().any(|it| shown.starts_with(it));
        (progress.is_none() || !is_internal).then(|| line.to_owned())
    }
}

/// The path of a Dockerfile in a directory of its own, which is removed with it.
struct DockerfileCopy(PathBuf);

impl Drop for DockerfileCopy {
    fn drop(&mut self) {
        _ = self.0.parent().map(fs::remove_dir_all);
    }
}

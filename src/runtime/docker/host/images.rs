//! Gets the image of a node: finds it, pulls it, or builds it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::read_to_string;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use bollard::models::ImageConfig;
use bollard::query_parameters::{BuildImageOptionsBuilder, CreateImageOptionsBuilder};
use bollard::{Docker, body_full};
use futures_util::TryStreamExt;
use indicatif::HumanBytes;

use super::archive::Archive;
use super::dockerfile::Labelled;
use super::engine::{error_message, status};
use super::{IMAGE_LABEL, IMAGE_PREFIX};
use crate::journal::Message;
use crate::model::text;
use crate::workload::{Build, Image};

/// What the Dockerfile is called in the context that the engine gets.
const DOCKERFILE: &str = ".dethrone.Dockerfile";
const LAST_LINES: usize = 15;

/// An image that the engine has. The id keeps a run on one image even if its name moves meanwhile.
#[derive(Clone, Debug)]
pub struct LocalImage {
    pub id: String,
    pub config: ImageConfig,
}

pub struct Images<'a> {
    pub docker: &'a Docker,
    /// Receives the progress of a pull or a build.
    pub send: fn(Message),
    /// The results directory, which no build needs and which would spoil its cache.
    pub results: &'a Path,
}

impl Images<'_> {
    pub async fn obtain(&self, image: &Image) -> Result<LocalImage> {
        let name = match image {
            Image::Named(name) => match self.find(name).await? {
                Some(local) => return Ok(local),
                None => self.pull(name).await.map(|()| name.clone())?,
            },
            Image::Built(build) => self.build(build).await?,
        };
        self.find(&name).await?.with_context(|| format!("the image {name} was removed meanwhile; run again"))
    }

    /// An image with nothing in it, for the controller, and for nodes that run only what we bring.
    pub async fn empty(&self) -> Result<LocalImage> {
        let name = format!("{IMAGE_PREFIX}empty");
        if let Some(local) = self.find(&name).await? {
            return Ok(local);
        }
        let label = vec![format!("LABEL {IMAGE_LABEL}=empty")];
        let options = CreateImageOptionsBuilder::new().from_src("-").repo(&name).changes(label).build();
        let import = self.docker.create_image(Some(options), Some(body_full(Archive::new().finish()?)), None);
        let imported = import.try_collect::<Vec<_>>().await;
        imported.map_err(|error| anyhow!("Docker cannot make an empty image: {}", error_message(&error)))?;
        self.find(&name).await?.context("the empty image was removed meanwhile; run again")
    }

    async fn find(&self, name: &str) -> Result<Option<LocalImage>> {
        match self.docker.inspect_image(name).await {
            Ok(image) => Ok(Some(LocalImage {
                id: image.id.unwrap_or_default(),
                config: image.config.unwrap_or_default(),
            })),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => {
                bail!("Docker cannot look up the image {name}: {}; check its name", error_message(&error))
            }
        }
    }

    async fn pull(&self, name: &str) -> Result<()> {
        // With no tag the engine would pull every one.
        let tagged = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let options =
            CreateImageOptionsBuilder::new().from_image(name).tag(if tagged { "" } else { "latest" });
        (self.send)(Message::Milestone(format!("Pulling {name}")));
        let mut layers = BTreeMap::new();
        let pull = self.docker.create_image(Some(options.build()), None, None).try_for_each(|progress| {
            let bytes = progress.progress_detail.and_then(|detail| detail.current.zip(detail.total));
            if let (Some(layer), Some(bytes), Some(activity)) = (progress.id, bytes, progress.status) {
                layers.insert((activity.clone(), layer), bytes);
                let alike =
                    layers.iter().filter(|((stage, _), _)| *stage == activity).map(|(_, bytes)| bytes);
                let (done, all) =
                    alike.fold((0, 0), |sum, bytes| (sum.0 + bytes.0 as u64, sum.1 + bytes.1 as u64));
                let (activity, done, all) = (activity.to_lowercase(), HumanBytes(done), HumanBytes(all));
                (self.send)(Message::Preparing(format!("Pulling {name}: {activity} {done} of {all}")));
            }
            std::future::ready(Ok(()))
        });
        pull.await.map_err(|error| {
            anyhow!(
                "the image {name} is not here, and cannot be pulled: {}\nCheck its name, or build it. If its registry \
                 needs a login, run `docker pull {name}` first.",
                error_message(&error)
            )
        })
    }

    /// Returns the id of the image. Its name may by then be that of another build with the same paths.
    async fn build(&self, build: &Build) -> Result<String> {
        let path = build.dockerfile.display();
        (self.send)(Message::Milestone(format!("Building {path}")));
        let original = std::fs::File::open(&build.dockerfile).map(text::decoded).and_then(read_to_string);
        let dockerfile = Labelled::new(&original.with_context(|| format!("cannot read {path}"))?);
        let mut context = Archive::new();
        context.add_context(&build.context, self.results, DOCKERFILE, &dockerfile.text)?;

        let mut hasher = DefaultHasher::new();
        build.hash(&mut hasher);
        let name = format!("{IMAGE_PREFIX}node:{:016x}", hasher.finish());
        let arguments = HashMap::from_iter(build.arguments.clone());
        let options = BuildImageOptionsBuilder::new().dockerfile(DOCKERFILE).t(&name).buildargs(&arguments);
        let options = options.rm(true).forcerm(true).build();
        let stream = self.docker.build_image(options, None, Some(body_full(context.finish()?)));
        let (mut last_lines, mut id) = (VecDeque::new(), None);
        let built = stream.try_for_each(|progress| {
            id = progress.aux.and_then(|built| built.id).or(id.take());
            // The engine colours what a step writes to its standard error.
            let output = console::strip_ansi_codes(progress.stream.as_deref().unwrap_or_default());
            for line in output.lines().filter(|line| !line.trim().is_empty() && !is_engine_noise(line)) {
                let message = if line.starts_with("Step ") { Message::Milestone } else { Message::Preparing };
                (self.send)(message(format!("Building {path}: {line}")));
                last_lines.push_back(format!("\n  | {}", text::printable(&text::excerpt(line, 400))));
                last_lines.drain(..last_lines.len().saturating_sub(LAST_LINES));
            }
            std::future::ready(Ok(()))
        });
        if let Err(error) = built.await {
            bail!(
                "the build of {path} failed: {}{}\nFix the Dockerfile. If it needs BuildKit or a login, build it with \
                 `docker build`, and name the image instead.",
                dockerfile.in_original_lines(&error_message(&error)),
                String::from_iter(last_lines)
            );
        }
        id.context("the engine did not say which image it built")
    }
}

/// Whether a line of a build's output is only about the engine's internals or our label.
fn is_engine_noise(line: &str) -> bool {
    line.starts_with(" ---> ")
        || line.starts_with("Removing intermediate container")
        || line.contains(IMAGE_LABEL)
}

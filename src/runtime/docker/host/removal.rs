//! Removes the containers and volumes of one run, while the engine may be doing the same.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bollard::Docker;
use bollard::errors::Error;
use bollard::query_parameters::{RemoveContainerOptionsBuilder, RemoveVolumeOptions};
use futures_util::future::join_all;

use super::RUN_LABEL;
use super::engine::{error_message, list_containers, list_volumes, status};

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(60);

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Removes every container and volume of a run, and waits until they are gone. Returns how many of each.
pub async fn remove_run(docker: &Docker, owner: &str) -> Result<(usize, usize)> {
    let label = format!("{RUN_LABEL}={owner}");
    let containers = list_containers(docker, &label).await?;
    let by_force = || Some(RemoveContainerOptionsBuilder::new().force(true).v(true).build());
    let ids = containers.iter().filter_map(|container| container.id.as_deref());
    let removals = ids.map(|id| {
        retry_removal("container", REMOVAL_TIMEOUT, move || docker.remove_container(id, by_force()))
    });
    join_all(removals).await.into_iter().collect::<Result<()>>()?;

    let volumes = list_volumes(docker, &label).await?;
    for volume in &volumes {
        let remove = || docker.remove_volume(&volume.name, None::<RemoveVolumeOptions>);
        retry_removal("volume", REMOVAL_TIMEOUT, remove).await?;
    }
    Ok((containers.len(), volumes.len()))
}

/// Repeats a removal until the container or volume is gone.
async fn retry_removal<F>(kind: &str, timeout: Duration, request: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<(), Error>>,
{
    let began = Instant::now();
    while let Err(error) = request().await {
        match status(&error) {
            Some(404) => break,
            // 409 means that the engine is already removing it, and may yet fail. 500 means that a container exited
            // just before it was to be killed, and our request has held off the engine's own removal.
            Some(409 | 500) if began.elapsed() < timeout => tokio::time::sleep(RETRY_INTERVAL).await,
            _ => bail!("Docker cannot remove a {kind}: {}", error_message(&error)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::os::unix::net::UnixListener;
    use std::sync::mpsc;

    use super::*;

    const JUST_EXITED: (u16, &str) =
        (500, "Could not kill running container c, cannot remove - Container c is not running");

    const UNDER_WAY: (u16, &str) = (409, "removal of container c is already in progress");

    /// Removes a container from an engine that gives these answers, since a real one cannot be made to lose a race.
    /// Says how many it was asked for, too.
    async fn remove_with(answers: &'static [(u16, &str)], timeout: Duration) -> (Result<()>, usize) {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("engine");
        let (engine, (asked, requests)) = (UnixListener::bind(&socket).unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            for (status, message) in answers {
                let mut client = engine.accept().unwrap().0;
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                asked.send(lines.take_while(|line| !line.is_empty()).count()).unwrap();
                let length = message.len();
                let reply = format!(
                    "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{message}"
                );
                client.write_all(reply.as_bytes()).unwrap();
            }
        });
        let docker =
            Docker::connect_with_unix(socket.to_str().unwrap(), 60, bollard::API_DEFAULT_VERSION).unwrap();
        (
            retry_removal("container", timeout, || docker.remove_container("c", None)).await,
            requests.try_iter().count(),
        )
    }

    #[tokio::test]
    async fn a_removal_that_loses_a_race_with_the_engine_goes_on_until_the_container_is_gone() {
        for answers in [&[JUST_EXITED, (204, "")][..], &[UNDER_WAY, JUST_EXITED, UNDER_WAY, (404, "gone")]] {
            let (removed, asked) = remove_with(answers, REMOVAL_TIMEOUT).await;
            assert!(removed.is_ok() && asked == answers.len(), "{removed:?} after {asked} requests");
        }
    }

    #[tokio::test]
    async fn an_engine_that_will_not_remove_a_container_is_quoted() {
        for (answers, timeout) in [(&[UNDER_WAY], Duration::ZERO), (&[(403, "denied")], REMOVAL_TIMEOUT)] {
            let error = remove_with(answers, timeout).await.0.unwrap_err();
            assert_eq!(error.to_string(), format!("Docker cannot remove a container: {}", answers[0].1));
        }
    }
}

# Runs dethrone from its image, with the project's root as the working directory. The nodes are containers beside it.
#   docker compose -f docker/compose.yaml run --rm dethrone
#   docker compose -f docker/compose.yaml run --rm dethrone run my-service.toml
services:
  dethrone:
    image: ${DETHRONE_IMAGE:-dethrone}
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command: [run, raft, --runtime, docker]
    network_mode: none
    volumes:
      - ${DETHRONE_WORK:-..}:/work
      - /var/run/docker.sock:/var/run/docker.sock

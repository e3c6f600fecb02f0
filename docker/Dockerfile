# dethrone itself, for CI and for machines that are not Linux. Build it from the project's root:
#   docker build -f docker/Dockerfile -t dethrone .
ARG RUST=rust:1.95-bookworm
ARG BASE=debian:bookworm-slim

FROM $RUST AS build
COPY . /source
RUN cargo install --locked --path /source --root /installed

FROM $BASE
COPY --from=build /installed/bin/dethrone /usr/local/bin/
COPY docker/entrypoint.sh /usr/local/bin/
WORKDIR /work
ENTRYPOINT ["entrypoint.sh"]
CMD ["run", "raft"]

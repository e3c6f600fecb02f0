# A node for the built-in etcd workload:
#   docker build -t etcd-node docker/etcd
#   dethrone run etcd --image etcd-node
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends etcd-server etcd-client \
 && rm -rf /var/lib/apt/lists/*
USER etcd
ENTRYPOINT ["etcd"]

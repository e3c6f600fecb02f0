# syntax=docker/dockerfile:1
# escape=\
ARG TARGETARCH
FROM scratch \
  AS build
RUN cat <<-'END' >/x
FROM nothing
END
from build

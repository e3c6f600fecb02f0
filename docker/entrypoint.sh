#!/bin/sh
# Runs dethrone as the owner of the working directory, so that the results are theirs and not root's.
set -eu

if [ "$(id -u)" != 0 ] || [ "$(stat -c %u .)" = 0 ]; then
  exec dethrone "$@"
fi
groups=$(stat -c %g .)
if [ -S /var/run/docker.sock ]; then
  groups="$groups,$(stat -c %g /var/run/docker.sock)"
fi
exec setpriv --reuid "$(stat -c %u .)" --regid "$(stat -c %g .)" --groups "$groups" dethrone "$@"

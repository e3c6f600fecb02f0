#!/bin/sh
# Usage: migrate.sh SLOT
# Moves a slot from this node to another primary, following the steps in the documentation of CLUSTER SETSLOT.
set -eu
slot=$1

here=$(redis-cli -e cluster myid)
other=$(redis-cli -e cluster nodes | grep -E '^[^ ]+ [^ ]+ master ' | sort -k 2 | head -n 1)
there=${other%% *}
host=${other#* }
host=${host%%:*}
: "${host:?no other primary is up}"

redis-cli -e -h "$host" cluster setslot "$slot" importing "$here"
redis-cli -e cluster setslot "$slot" migrating "$there"
for key in $(redis-cli -e cluster getkeysinslot "$slot" 100); do
  redis-cli -e migrate "$host" 6379 "$key" 0 5000
done
sleep 1 # until the slot follows its keys, clients are told to ASK
redis-cli -e -h "$host" cluster setslot "$slot" node "$there"
redis-cli -e cluster setslot "$slot" node "$there"

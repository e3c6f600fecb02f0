#!/bin/sh
# Usage: url=URL hostlist=NAMES fence.sh ACTION [NODE]
# A fence agent for dethrone's power switch, in the form of an external plugin of cluster-glue.
set -eu

switch() {
  curl --silent --show-error --fail --max-time 10 --output /dev/null --request "$1" "${url:?}/$2"
}

case $1 in
  on | off) switch POST "$2/$1" ;;
  reset) switch POST "$2/reboot" ;;
  status) switch GET "$(uname -n)" ;;
  gethosts) echo "${hostlist:?}" ;;
  getconfignames) echo url hostlist ;;
  getinfo-xml)
    echo '<parameters>
      <parameter name="url" required="1"><content type="string"/></parameter>
      <parameter name="hostlist" required="1"><content type="string"/></parameter>
    </parameters>'
    ;;
  getinfo-*) echo "dethrone's power switch" ;;
  *) exit 1 ;;
esac

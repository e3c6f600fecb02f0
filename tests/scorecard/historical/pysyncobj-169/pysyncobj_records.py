"""A table of 1 kB records in PySyncObj's replicated dictionary, behind HTTP.

GET /status gives the role and the term, PUT /records/KEY stores a record, and
GET /records lists the keys. The arguments are this node's address and its peers'.
"""

from __future__ import annotations

import contextlib
import json
import socketserver
import sys
import threading
from http.server import BaseHTTPRequestHandler

import pysyncobj  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pysyncobj import batteries

RECORD_BYTES = 1000
ROLES = ("follower", "candidate", "leader")

table = batteries.ReplDict()
status: dict[str, object] = {}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/status":
            self.answer(200, status)
        else:
            self.commit({})  # An empty update makes the read see all earlier writes.

    def do_PUT(self) -> None:
        key = self.path.removeprefix("/records/")
        self.commit({key: key.ljust(RECORD_BYTES)})

    def commit(self, records: dict[str, str]) -> None:
        try:
            table.update(records, sync=True, timeout=2)
        except pysyncobj.SyncObjException as error:
            self.answer(503, error.errorCode)
        else:
            self.answer(200, list(records or table.keys()))

    def answer(self, code: int, content: object) -> None:
        body = json.dumps(content).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response_only(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def main() -> None:
    global status
    address, peers = sys.argv[1], sys.argv[2].split(",")
    conf = pysyncobj.SyncObjConf(
        autoTick=False,
        journalFile="journal",
        fullDumpFile="dump",
        raftMaxTimeout=0.8,
        appendEntriesPeriod=0.05,
        connectionRetryTime=0.4,
    )
    raft = pysyncobj.SyncObj(
        f"{address}:4321", [f"{ip}:4321" for ip in peers], conf, consumers=[table]
    )
    status = {"role": "follower", "term": 0}
    server = Server((address, 8000), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:
        raft.doTick(0.02)
        # getStatus() takes no lock, so it is called only between ticks.
        now = raft.getStatus()
        latest = {"role": ROLES[now["state"]], "term": now["raft_term"]}
        if latest != status:
            status = latest
            progress = f"log length {now['log_len']}, applied {now['last_applied']}"
            print(f"{latest['role']} in term {latest['term']}, {progress}", flush=True)


if __name__ == "__main__":
    main()

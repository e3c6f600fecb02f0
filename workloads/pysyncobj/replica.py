"""PySyncObj's replicated set, with a journal, behind HTTP.

GET /status gives the role and the term, POST /items adds a number, and GET /items lists
the numbers. The library makes every decision.
"""

from __future__ import annotations

import argparse
import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import Any

import pysyncobj  # type: ignore[import-not-found, import-untyped, unused-ignore]
from pysyncobj import batteries

HTTP_PORT, RAFT_PORT = 8000, 4321
COMMIT_TIMEOUT_S = 2
ROLES = ("follower", "candidate", "leader")
Json = dict[str, Any]


class Replica:
    def __init__(self, flags: argparse.Namespace) -> None:
        conf = pysyncobj.SyncObjConf(
            autoTick=False,
            bindAddress=f"{flags.listen}:{RAFT_PORT}",
            journalFile="journal",
            fullDumpFile="dump",  # without it, compaction drops entries for good
            logCompactionMinEntries=flags.snapshot_entries,
            raftMinTimeout=flags.election_ms / 1000,
            raftMaxTimeout=flags.election_ms / 1000 * 2,
            appendEntriesPeriod=flags.election_ms / 1000 / 8,
            connectionTimeout=flags.election_ms / 1000 * 4,
            connectionRetryTime=flags.election_ms / 1000,
        )
        peers = [f"{ip}:{RAFT_PORT}" for ip in flags.peers.split(",") if ip]
        self.items = batteries.ReplSet()
        self.raft = pysyncobj.SyncObj(
            f"{flags.listen}:{RAFT_PORT}", peers, conf, consumers=[self.items]
        )
        self.publish()

    def publish(self) -> None:
        """Runs between ticks: getStatus() takes no lock, so a tick could tear it."""
        status = self.raft.getStatus()
        self.status = {"role": ROLES[status["state"]], "term": status["raft_term"]}

    def run(self) -> None:
        while True:
            self.raft.doTick(0.02)
            self.publish()

    def commit(self, values: list[int]) -> tuple[int, Json]:
        """Adds the values. A read adds none, and so sees all that came before it."""
        try:
            self.items.update(values, sync=True, timeout=COMMIT_TIMEOUT_S)
        except pysyncobj.SyncObjException as error:
            return 503, {"error": error.errorCode}
        return 200, {} if values else {"items": list(self.items.rawData())}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    replica: Replica

    def do_GET(self) -> None:
        if self.path == "/items":
            self.reply(*self.replica.commit([]))
        else:
            self.reply(200, self.replica.status)

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:  # a truncated number is a different number
            self.close_connection = True
        else:
            self.reply(*self.replica.commit([int(body)]))

    def reply(self, status: int, content: Json) -> None:
        body = json.dumps(content).encode()
        try:
            self.send_response_only(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True


class Server(socketserver.ThreadingTCPServer):
    """Avoids HTTPServer, which looks up its own name at start and may wait for DNS."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listen", required=True)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--election-ms", type=int, required=True)
    parser.add_argument("--snapshot-entries", type=int, default=5000)
    flags = parser.parse_args()
    replica = Handler.replica = Replica(flags)
    version = replica.raft.getStatus()["version"]
    print(f"PySyncObj {version} from {pysyncobj.__path__[0]}", flush=True)
    server = Server((flags.listen, HTTP_PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    replica.run()


if __name__ == "__main__":
    main()

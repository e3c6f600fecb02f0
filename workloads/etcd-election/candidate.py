"""An application that is elected through etcd, written as etcd's documentation suggests.

GET /status says whether it leads, and with which fencing token. On POST /items, a
leader puts the given number into etcd. GET /items lists the stored numbers.
"""

from __future__ import annotations

import argparse
import json
import socket
import socketserver
import threading
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

HTTP_PORT, ETCD_PORT = 8000, 2379
REQUEST_TIMEOUT_S = 2
Json = dict[str, Any]


class EtcdError(Exception):
    """The request may or may not have taken effect."""


class Reign(NamedTuple):
    key: str
    revision: int
    deadline: float


def encode(text: str) -> str:
    return b64encode(text.encode()).decode()


class Candidate:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.etcd: str = flags.etcd
        self.ttl_s: int = flags.ttl_s
        self.guarded: bool = flags.puts == "guarded"
        self.reign: Reign | None = None  # replaced whole, so reads are never torn

    def call(self, path: str, request: Json, timeout_s: float | None) -> Json:
        link = HTTPConnection(self.etcd, ETCD_PORT, timeout=timeout_s or self.ttl_s)
        try:
            with closing(link):
                link.connect()
                link.sock.settimeout(timeout_s)
                # Without this, a campaign hangs on a connection that etcd has lost.
                link.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                link.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
                link.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
                link.request("POST", f"/v3/{path}", json.dumps(request).encode())
                response = link.getresponse()
                reply: Json = json.load(response)
        except (OSError, HTTPException, ValueError) as error:
            raise EtcdError(f"{path}: {error}") from error
        if response.status != 200 or "error" in reply:
            raise EtcdError(f"{path}: {reply}")
        return reply

    def renew(self, lease: str) -> bool:
        """Returns False if etcd refuses, because the lease has ended."""
        reply = self.call("lease/keepalive", {"ID": lease}, self.ttl_s / 3)
        if "TTL" not in reply["result"]:
            print(f"lease {lease} has ended")
        return "TTL" in reply["result"]

    def campaign(self, lease: str) -> Json:
        """Waits to be elected. It trusts Campaign to fail if the lease ends first."""
        over = threading.Event()

        def keep_alive() -> None:
            while not over.wait(self.ttl_s / 3):
                with suppress(EtcdError):
                    if not self.renew(lease):
                        return

        threading.Thread(target=keep_alive, daemon=True).start()
        try:
            request = {"name": encode("election"), "lease": lease}
            leader: Json = self.call("election/campaign", request, None)["leader"]
            return leader
        finally:
            over.set()

    def lead(self, lease: str, key: str, revision: int) -> None:
        """Returns once a renewal is refused, or the TTL has passed without one."""
        print(f"elected with lease {lease} at revision {revision}")
        self.reign = Reign(key, revision, time.monotonic() + self.ttl_s)
        while self.leading():
            time.sleep(self.ttl_s / 3)
            asked = time.monotonic()
            with suppress(EtcdError):
                if not self.renew(lease) or not self.leading():
                    break
                self.reign = Reign(key, revision, asked + self.ttl_s)
        self.reign = None
        print("stepped down")

    def leading(self) -> Reign | None:
        reign = self.reign
        return reign if reign and time.monotonic() < reign.deadline else None

    def run(self) -> None:
        while True:
            try:
                lease = self.call("lease/grant", {"TTL": self.ttl_s}, self.ttl_s)["ID"]
                print(f"campaigning with lease {lease}")
                leader = self.campaign(lease)
                self.lead(lease, leader["key"], int(leader["rev"]))
            except EtcdError as error:
                print(error)
                time.sleep(self.ttl_s / 10)

    def write(self, value: int) -> tuple[int, Json]:
        reign = self.leading()
        if not reign:
            return 409, {"error": "not the leader"}
        put = {"key": encode(f"set/{value}"), "value": encode(str(value))}
        if self.guarded:
            held = {"target": "CREATE", "key": reign.key}
            txn = {
                "compare": [{**held, "create_revision": reign.revision}],
                "success": [{"request_put": put}],
            }
            # A refusal has status 200, but no `succeeded`.
            if not self.call("kv/txn", txn, REQUEST_TIMEOUT_S).get("succeeded"):
                return 409, {"error": "the election key is gone"}
        else:
            self.call("kv/put", put, REQUEST_TIMEOUT_S)
        return 200, {"revision": reign.revision}

    def read(self) -> list[int]:
        keys = {"key": encode("set/"), "range_end": encode("set0")}
        pairs = self.call("kv/range", keys, REQUEST_TIMEOUT_S).get("kvs", [])
        return [int(b64decode(pair["value"])) for pair in pairs]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    candidate: Candidate

    def do_GET(self) -> None:
        if self.path == "/status":
            reign = self.candidate.leading()
            revision = reign.revision if reign else None
            return self.reply(200, {"leads": bool(reign), "revision": revision})
        try:
            self.reply(200, {"items": self.candidate.read()})
        except EtcdError as error:
            self.reply(503, {"error": str(error)})

    def do_POST(self) -> None:
        length = int(self.headers["Content-Length"])
        body = self.rfile.read(length)
        if len(body) < length:  # a truncated number is a different number
            self.close_connection = True
            return
        try:
            self.reply(*self.candidate.write(int(body)))
        except EtcdError as error:
            self.reply(503, {"error": str(error)})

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
    parser.add_argument("--etcd", required=True)
    parser.add_argument("--ttl-s", type=int, required=True)
    parser.add_argument("--puts", choices=("guarded", "plain"), required=True)
    flags = parser.parse_args()
    candidate = Handler.candidate = Candidate(flags)
    server = Server((flags.listen, HTTP_PORT), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    candidate.run()


if __name__ == "__main__":
    main()

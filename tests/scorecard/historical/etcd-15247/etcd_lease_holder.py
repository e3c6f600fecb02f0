"""An application that leads while it holds a key with an etcd lease.

GET /status says whether it leads, and at which revision its key was created.
"""

from __future__ import annotations

import json
import socketserver
import sys
import threading
import time
from base64 import b64encode
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from typing import Any

KEY = b64encode(b"leader").decode()
Json = dict[str, Any]


class EtcdError(Exception):
    """The request may or may not have taken effect."""


class Holder:
    def __init__(self, ttl_s: int, members: list[str]) -> None:
        self.ttl_s = ttl_s
        self.members = members
        # These are the key's revision, and the time until which the lease must last.
        self.reign = (0, 0.0)

    def call(self, path: str, request: Json) -> Json:
        """Asks one member, and moves on to the next one after a failure."""
        link = HTTPConnection(self.members[0], 2379, timeout=self.ttl_s / 5)
        try:
            with closing(link):
                link.request("POST", f"/v3/{path}", json.dumps(request).encode())
                response = link.getresponse()
                reply: Json = json.load(response)
            if response.status != 200 or "error" in reply:
                raise ValueError(reply)
        except (OSError, HTTPException, ValueError) as error:
            print(f"{path} at {self.members[0]}: {error}")
            self.members.append(self.members.pop(0))
            raise EtcdError from error
        return reply

    def acquire(self, lease: str) -> int:
        """Returns the key's revision, or 0 if the key is taken."""
        txn = {
            "compare": [{"key": KEY, "target": "CREATE", "create_revision": 0}],
            "success": [{"request_put": {"key": KEY, "lease": lease}}],
        }
        reply = self.call("kv/txn", txn)
        return int(reply["header"]["revision"]) if reply.get("succeeded") else 0

    def session(self) -> None:
        """Campaigns and leads with one lease, until that lease may have ended."""
        # The TTL counts from before each request, so this deadline comes before etcd's.
        deadline = time.monotonic() + self.ttl_s
        lease = self.call("lease/grant", {"TTL": self.ttl_s})["ID"]
        revision = 0
        while (asked := time.monotonic()) < deadline:
            with suppress(EtcdError):
                if "TTL" not in self.call("lease/keepalive", {"ID": lease})["result"]:
                    print(f"lease {int(lease):x} ended {deadline - asked:.1f} s early")
                    return
                deadline = asked + self.ttl_s
                if not revision and (revision := self.acquire(lease)):
                    print(f"elected with lease {int(lease):x} at revision {revision}")
                if revision:
                    self.reign = (revision, deadline)
            # A leader renews three times in a TTL, and a waiter polls more often.
            time.sleep(self.ttl_s / (3 if revision else 20))

    def run(self) -> None:
        while True:
            with suppress(EtcdError):
                self.session()
            self.reign = (0, 0.0)
            time.sleep(self.ttl_s / 20)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    holder: Holder

    def do_GET(self) -> None:
        revision, deadline = self.holder.reign
        leads = time.monotonic() < deadline
        status = {"leads": leads, "revision": revision if leads else None}
        body = json.dumps(status).encode()
        with suppress(ConnectionError):
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


def main() -> None:
    listen, ttl_s, members = sys.argv[1:]
    Handler.holder = Holder(int(ttl_s), members.split(","))
    server = Server((listen, 8000), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    Handler.holder.run()


if __name__ == "__main__":
    main()

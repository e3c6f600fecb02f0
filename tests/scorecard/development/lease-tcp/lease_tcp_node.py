"""A candidate that leads while it holds the store's lease, and writes to the store's slots.

Usage: lease_tcp_node.py NAME ADDRESS STORE_ADDRESS LEASE_MS FLAW

A client sends one line, which is `status`, `add VALUE` or `list`, and gets one line of JSON.
"""

import os
import socket
import sys
import threading
import time
from collections import deque

PORT = 7000
STORE_PORT = 7100
CLIENT_TIMEOUT = 10.0
LIST_TIMEOUT = 3.0
# A leader resigns once this many writes in a row have had no answer from the store.
MAX_UNANSWERED = 3


def log(message: str) -> None:
    os.write(2, f"{message}\n".encode())


class Connection:
    """A connection to the store, which is opened by its first call."""

    def __init__(self, address: str, timeout: float) -> None:
        self.address = address
        self.timeout = timeout
        self.socket: socket.socket | None = None
        self.buffer = b""

    def call(self, request: str) -> list[str]:
        if self.socket is None:
            self.socket = socket.socket()
            self.socket.settimeout(self.timeout)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                self.socket.connect((self.address, STORE_PORT))
            except OSError:
                self.close()
                raise
        self.socket.sendall(f"{request}\n".encode())
        while b"\n" not in self.buffer:
            data = self.socket.recv(65536)
            if not data:
                raise ConnectionResetError("the store closed the connection")
            self.buffer += data
        line, _, self.buffer = self.buffer.partition(b"\n")
        return line.decode().split()

    def close(self) -> None:
        if self.socket is not None:
            self.socket.close()
        self.socket = None
        self.buffer = b""


class Reign:
    """All that belongs to one grant of the lease."""

    def __init__(self, token: int, next_slot: int, deadline: float) -> None:
        self.token = token
        self.next_slot = next_slot
        self.deadline = deadline
        self.unanswered = 0
        self.idle: deque[Connection] = deque()


class Node:
    """One thread keeps the lease, and each client has a thread of its own."""

    def __init__(self, name: str, store: str, lease: float, flaw: str) -> None:
        self.name = name
        self.store = store
        self.lease = lease
        self.flaw = flaw
        self.timeout = lease * 0.4
        self.lock = threading.Lock()
        self.reign: Reign | None = None
        self.control = Connection(store, self.timeout)

    def leading(self) -> Reign | None:
        reign = self.reign
        return (
            reign if reign is not None and time.monotonic() < reign.deadline else None
        )

    def call_once(self, request: str, timeout: float) -> list[str]:
        connection = Connection(self.store, timeout)
        try:
            return connection.call(request)
        except OSError:
            return []
        finally:
            connection.close()

    def ask_for_lease(self, request: str) -> tuple[list[str], float]:
        """Return the reply, which is empty if none came, and when a lease in it runs out."""
        start = time.monotonic()
        try:
            reply = self.control.call(request)
        except OSError:
            self.control.close()
            reply = []
        if self.flaw == "lease-from-reply":
            start = time.monotonic()
        return reply, start + self.lease * 0.9

    def lead(self, reign: Reign) -> None:
        """Renew the lease until it is lost or given up."""
        self.reign = reign
        log(f"leading with token {reign.token}")
        delay = self.lease / 4
        while True:
            time.sleep(delay)
            if self.leading() is None:
                self.step_down(reign, "the lease ran out")
                return
            if reign.unanswered >= MAX_UNANSWERED:
                self.step_down(reign, "writes get no answer")
                self.call_once(f"release {reign.token}", self.timeout)
                # Another candidate may be better connected, so it gets the first try.
                time.sleep(self.lease / 2)
                return
            reply, deadline = self.ask_for_lease(f"renew {reign.token}")
            if reply == ["fenced"]:
                self.step_down(reign, "the store refused to renew the lease")
                return
            if reply == ["renewed"]:
                reign.deadline = deadline
            delay = self.lease / (4 if reply else 16)

    def step_down(self, reign: Reign, reason: str) -> None:
        with self.lock:
            self.reign = None
            while reign.idle:
                reign.idle.pop().close()
        log(f"gave up token {reign.token}: {reason}")

    def campaign(self) -> None:
        while True:
            reply, deadline = self.ask_for_lease(f"acquire {self.name}")
            if reply[:1] == ["granted"]:
                self.lead(Reign(int(reply[1]), int(reply[2]), deadline))
            time.sleep(self.lease / 6)

    def put(
        self, connection: Connection, token: int, slot: int, value: int
    ) -> list[str]:
        if self.flaw == "check-then-put":
            reply = connection.call(f"check {token}")
            return (
                connection.call(f"put {slot} {value}")
                if reply == ["current"]
                else reply
            )
        return connection.call(f"put {slot} {value} {token}")

    def add(self, value: int) -> str:
        with self.lock:
            reign = self.leading()
            if reign is None:
                return '{"result": "refused"}'
            slot = reign.next_slot
            reign.next_slot += 1
            idle = reign.idle
            connection = (
                idle.popleft() if idle else Connection(self.store, self.timeout)
            )
        reply: list[str] = []
        try:
            reply = self.put(connection, reign.token, slot, value)
        except TimeoutError:
            if self.flaw != "reused-connection":
                connection.close()
        except OSError:
            connection.close()
        with self.lock:
            reign.unanswered = 0 if reply else reign.unanswered + 1
            if self.reign is reign and connection.socket is not None:
                idle.append(connection)
            else:
                connection.close()
        if reply == ["stored"]:
            return f'{{"result": "ok", "token": {reign.token}}}'
        return (
            '{"result": "refused"}' if reply == ["fenced"] else '{"result": "unknown"}'
        )

    def handle(self, request: str) -> str:
        match request.split():
            case ["status"]:
                if reign := self.leading():
                    return f'{{"leads": true, "token": {reign.token}}}'
                return '{"leads": false, "token": null}'
            case ["add", value] if value.isdigit():
                return self.add(int(value))
            case ["list"]:
                reply = self.call_once("list", LIST_TIMEOUT)
                if reply[:1] == ["values"]:
                    return f'{{"result": "ok", "values": [{", ".join(reply[1:])}]}}'
                return '{"result": "unknown"}'
            case _:
                return '{"result": "refused"}'

    def serve(self, client: socket.socket) -> None:
        try:
            with client, client.makefile("rb") as lines:
                client.settimeout(CLIENT_TIMEOUT)
                line = lines.readline(256)
                if line.endswith(b"\n"):
                    client.sendall(f"{self.handle(line.decode())}\n".encode())
        except (OSError, ValueError):
            pass


def main() -> None:
    name, address, store, lease_ms, flaw = sys.argv[1:]
    node = Node(name, store, int(lease_ms) / 1000, flaw)
    listener = socket.create_server((address, PORT), backlog=512)
    threading.Thread(target=node.campaign, daemon=True).start()
    while True:
        try:
            client, _ = listener.accept()
        except ConnectionError:
            continue
        threading.Thread(target=node.serve, args=(client,), daemon=True).start()


if __name__ == "__main__":
    main()

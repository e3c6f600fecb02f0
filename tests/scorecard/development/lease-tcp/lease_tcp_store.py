"""A store with one lease and a table of numbered slots, which the lease's token fences.

Usage: lease_tcp_store.py ADDRESS DIRECTORY LEASE_MS FLAW

Each request and each reply is one line:

    acquire NAME            granted TOKEN NEXT_SLOT, or busy
    renew TOKEN             renewed, or fenced
    release TOKEN           released, or fenced
    check TOKEN             current, or fenced
    put SLOT VALUE [TOKEN]  stored, or fenced
    list                    values VALUE...
"""

import os
import socket
import sys
import threading
import time

PORT = 7100
IDLE_TIMEOUT = 60.0
EXIT_DISK_ERROR = 74


def log(message: str) -> None:
    os.write(2, f"{message}\n".encode())


class Store:
    """The lease, the slots and the journal from which both are recovered."""

    def __init__(self, directory: str, lease: float, flaw: str) -> None:
        self.lease = lease
        self.flaw = flaw
        self.lock = threading.Lock()
        self.token = 0
        self.slots: dict[int, int] = {}
        self.journal = os.open(
            f"{directory}/journal", os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644
        )
        self.replay()
        self.sync(self.journal)
        parent = os.open(directory, os.O_RDONLY)
        self.sync(parent)
        os.close(parent)
        # Renewals are not journaled, so the last holder may have a whole lease left.
        self.held = self.token > 0
        self.expiry = time.monotonic() + lease
        if flaw == "forgotten-lease":
            self.expiry = 0.0
        log(f"recovered token {self.token} and {len(self.slots)} slots")

    def replay(self) -> None:
        """Apply the journal, and cut off a tail that was never completely written."""
        length = 0
        with open(self.journal, "rb", closefd=False) as file:
            for line in file:
                if not line.endswith(b"\n"):
                    break
                match line[:-1].split(b" "):
                    case [b"grant", token] if token.isdigit():
                        self.token = int(token)
                    case [b"put", slot, value] if slot.isdigit() and value.isdigit():
                        self.slots[int(slot)] = int(value)
                    case _:
                        break
                length += len(line)
        os.ftruncate(self.journal, length)

    def sync(self, descriptor: int) -> None:
        """Sync a file, or exit, since a failed sync may have dropped its data."""
        try:
            os.fsync(descriptor)
        except OSError as error:
            log(f"cannot sync the journal: {error}")
            os._exit(EXIT_DISK_ERROR)

    def append(self, record: str, durable: bool = True) -> None:
        data = f"{record}\n".encode()
        try:
            while data:
                data = data[os.write(self.journal, data) :]
        except OSError as error:
            log(f"cannot write the journal: {error}")
            os._exit(EXIT_DISK_ERROR)
        if durable:
            self.sync(self.journal)

    def is_current(self, token: int) -> bool:
        """A token stays good past its expiry, until it is released or superseded."""
        return self.held and token == self.token

    def acquire(self, name: str) -> str:
        if self.held and time.monotonic() < self.expiry:
            return "busy"
        self.token += 1
        self.append(f"grant {self.token}", durable=self.flaw != "unsynced-grant")
        self.held = True
        self.expiry = time.monotonic() + self.lease
        log(f"granted token {self.token} to {name}")
        return f"granted {self.token} {max(self.slots, default=0) + 1}"

    def renew(self, token: int) -> str:
        if not self.is_current(token):
            return "fenced"
        self.expiry = time.monotonic() + self.lease
        return "renewed"

    def release(self, token: int) -> str:
        if self.flaw != "blind-release" and not self.is_current(token):
            return "fenced"
        self.held = False
        log(f"token {token} was released")
        return "released"

    def put(self, slot: int, value: int, token: int | None) -> str:
        if token is not None and not self.is_current(token):
            return "fenced"
        self.append(f"put {slot} {value}")
        self.slots[slot] = value
        return "stored"

    def handle(self, request: str) -> str:
        with self.lock:
            match request.split():
                case ["acquire", name]:
                    return self.acquire(name)
                case ["renew", token]:
                    return self.renew(int(token))
                case ["release", token]:
                    return self.release(int(token))
                case ["check", token]:
                    return "current" if self.is_current(int(token)) else "fenced"
                case ["put", slot, value]:
                    return self.put(int(slot), int(value), None)
                case ["put", slot, value, token]:
                    return self.put(int(slot), int(value), int(token))
                case ["list"]:
                    return " ".join(["values", *map(str, self.slots.values())])
                case _:
                    return "unknown"

    def serve(self, peer: socket.socket) -> None:
        try:
            with peer, peer.makefile("rb") as lines:
                peer.settimeout(IDLE_TIMEOUT)
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for line in lines:
                    if line.endswith(b"\n"):
                        peer.sendall(f"{self.handle(line.decode())}\n".encode())
        except (OSError, ValueError):
            pass


def main() -> None:
    address, directory, lease_ms, flaw = sys.argv[1:]
    store = Store(directory, int(lease_ms) / 1000, flaw)
    listener = socket.create_server((address, PORT), backlog=512)
    while True:
        try:
            peer, _ = listener.accept()
        except ConnectionError:
            continue
        threading.Thread(target=store.serve, args=(peer,), daemon=True).start()


if __name__ == "__main__":
    main()

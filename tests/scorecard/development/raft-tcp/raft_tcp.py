"""A Raft log that replicates a set and some registers, with lines of JSON over TCP.

Usage: raft_tcp.py ADDRESS PEER,PEER,... DIRECTORY FLAW
"""

import json
import os
import random
import select
import socket
import sys
import time
import zlib
from typing import Any

CLIENT_PORT, PEER_PORT = 7000, 7001
HEARTBEAT, TIMEOUT = 0.06, 0.3
BATCH, COMPACT_AFTER, BACKLOG = 64, 400, 1 << 20
EX_IOERR = 74

Entry = tuple[int, str]
Message = dict[str, Any]


def record(*fields: object) -> bytes:
    body = json.dumps(fields).encode()
    return b"%08x %s\n" % (zlib.crc32(body), body)


def read_records(path: str) -> list[list[Any]]:
    """Read a file up to its first damaged record, which was never synced."""
    records = []
    if os.path.exists(path):
        with open(path, "rb") as file:
            for line in file:
                if line[:9] != b"%08x " % zlib.crc32(line[9:-1]) or len(line) < 11:
                    break
                records.append(json.loads(line[9:]))
    return records


class Store:
    """The durable state: a snapshot, and a write-ahead log of what follows it."""

    def __init__(self, directory: str, flaw: str) -> None:
        self.flaw = flaw
        os.chdir(directory)
        self.directory = os.open(".", os.O_RDONLY)
        os.fsync(self.directory)
        self.term, self.vote = 0, ""
        self.base, self.base_term = 0, 0
        self.entries: list[Entry] = []
        self.state = json.dumps({"items": [], "registers": {}})
        for kind, *fields in read_records("wal"):
            if kind == "base":
                self.base, self.base_term = fields
            elif kind == "term":
                self.term = fields[0]
                if flaw != "forgotten-vote":
                    self.vote = fields[1]
            elif flaw != "replay-keeps-first" or fields[0] > self.last:
                self.entries[fields[0] - self.base - 1 :] = [(fields[1], fields[2])]
        for index, term, self.state in read_records("snapshot"):
            if index > self.base:
                self.trim(index, term)
        self.rewrite()
        self.wal = open("wal", "ab")  # noqa: SIM115
        self.dirty = False

    @property
    def last(self) -> int:
        return self.base + len(self.entries)

    def term_at(self, index: int) -> int:
        if index == self.base:
            return self.base_term
        return (
            self.entries[index - self.base - 1][0]
            if self.base < index <= self.last
            else -1
        )

    def set_term(self, term: int, vote: str) -> None:
        self.term, self.vote, self.dirty = term, vote, True
        self.wal.write(record("term", term, vote))

    def put(self, index: int, term: int, command: str) -> None:
        """Store an entry, in place of all entries from its index on."""
        self.entries[index - self.base - 1 :] = [(term, command)]
        self.wal.write(record("entry", index, term, command))
        self.dirty = True

    def sync(self) -> None:
        if self.dirty:
            self.wal.flush()
            os.fdatasync(self.wal.fileno())
            self.dirty = False

    def replace(self, name: str, data: bytes) -> None:
        with open(name + ".tmp", "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.rename(name + ".tmp", name)
        os.fsync(self.directory)

    def trim(self, index: int, term: int) -> None:
        self.entries = (
            self.entries[index - self.base :] if self.term_at(index) == term else []
        )
        self.base, self.base_term = index, term

    def rewrite(self) -> None:
        lines = [
            record("base", self.base, self.base_term),
            record("term", self.term, self.vote),
        ]
        lines += [
            record("entry", i, *e) for i, e in enumerate(self.entries, self.base + 1)
        ]
        self.replace("wal", b"".join(lines))

    def snapshot(self, index: int, term: int, state: str) -> None:
        self.sync()
        self.wal.close()
        self.trim(index, term)
        self.state = state
        if self.flaw == "trim-first":
            self.rewrite()
            self.replace("snapshot", record(index, term, state))
        else:
            self.replace("snapshot", record(index, term, state))
            self.rewrite()
        self.wal = open("wal", "ab")  # noqa: SIM115
        print(f"saved a snapshot at index {index}", flush=True)


class Link:
    """A connection that carries lines and never blocks."""

    def __init__(self, sock: socket.socket, is_client: bool) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        if not is_client:
            # A new connection recovers sooner than one that has backed off.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1500)
        self.sock, self.is_client, self.closed = sock, is_client, False
        self.incoming, self.outgoing = b"", b""

    def send(self, message: Message) -> None:
        if len(self.outgoing) < BACKLOG:
            self.outgoing += json.dumps(message, separators=(",", ":")).encode() + b"\n"

    def flush(self) -> None:
        try:
            if self.outgoing and not self.closed:
                self.outgoing = self.outgoing[self.sock.send(self.outgoing) :]
        except BlockingIOError:
            pass
        except OSError:
            self.closed = True

    def receive(self) -> list[bytes]:
        try:
            data = self.sock.recv(1 << 18)
        except BlockingIOError:
            return []
        except OSError:
            data = b""
        if not data:
            self.closed = True
        *lines, self.incoming = (self.incoming + data).split(b"\n")
        return lines


class Node:
    def __init__(self, me: str, peers: list[str], directory: str, flaw: str) -> None:
        self.me, self.peers, self.flaw = me, peers, flaw
        self.quorum = (len(peers) + 1) // 2 + 1
        self.store = Store(directory, flaw)
        self.restore()
        self.role = "follower"
        self.links: dict[int, Link] = {}
        self.dialed: dict[str, Link] = {}
        self.votes: set[str] = set()
        self.heard: set[str] = set()
        self.next: dict[str, int] = {}
        self.match: dict[str, int] = {}
        self.confirmed: dict[str, int] = {}
        self.round, self.beat_at = 0, 0.0
        self.writes: dict[int, Link] = {}
        self.reads: list[tuple[int, Link, list[str]]] = []
        self.reset_timer()
        print(
            f"started in term {self.store.term} at index {self.store.last}", flush=True
        )

    def restore(self) -> None:
        state = json.loads(self.store.state)
        self.items: list[int] = state["items"]
        self.registers: dict[str, str] = state["registers"]
        self.commit = self.applied = self.store.base

    def reset_timer(self) -> None:
        self.deadline = time.monotonic() + TIMEOUT * random.uniform(1, 2)

    def send(self, peer: str, kind: str, **fields: object) -> None:
        link = self.dialed.get(peer)
        if link is None or link.closed:
            link = self.dialed[peer] = Link(socket.socket(), False)
            self.links[link.sock.fileno()] = link
            link.sock.connect_ex((peer, PEER_PORT))
        link.send({"type": kind, "from": self.me, "term": self.store.term, **fields})

    def become(self, role: str) -> None:
        if self.role == "leader":
            for link in [*self.writes.values(), *(read[1] for read in self.reads)]:
                link.send({"result": "unknown"})
            self.writes, self.reads = {}, []
            self.reset_timer()
        self.role, self.beat_at = role, 0.0
        print(f"became {role} in term {self.store.term}", flush=True)

    def count_vote(self, voter: str) -> None:
        self.votes.add(voter)
        if len(self.votes) >= self.quorum:
            self.become("leader")
            self.next = dict.fromkeys(self.peers, self.store.last + 1)
            self.match = dict.fromkeys(self.peers, 0)
            self.confirmed = dict.fromkeys(self.peers, 0)
            self.heard = set()
            self.deadline = time.monotonic() + 2 * TIMEOUT
            self.store.put(self.store.last + 1, self.store.term, "noop")

    def on_peer(self, message: Message) -> None:
        store, kind, peer = self.store, message["type"], message["from"]
        if message["term"] > store.term:
            store.set_term(message["term"], "")
            self.become("follower")
        if kind == "vote":
            current = message["term"] == store.term or self.flaw == "late-vote"
            if self.role == "candidate" and message["granted"] and current:
                self.count_vote(peer)
        elif message["term"] < store.term:
            if kind in ("campaign", "append", "snapshot"):
                self.send(peer, "outdated")
        elif kind == "campaign":
            fresh = (message["last_term"], message["last"]) >= (
                store.term_at(store.last),
                store.last,
            )
            granted = fresh and store.vote in ("", peer)
            if granted:
                store.set_term(store.term, peer)
                self.reset_timer()
            self.send(peer, "vote", granted=granted)
        elif kind in ("append", "snapshot"):
            if self.role != "follower":
                self.become("follower")
            ok, index = (
                self.on_append(message)
                if kind == "append"
                else self.on_snapshot(message)
            )
            self.send(peer, "ack", ok=ok, index=index, round=message["round"])
            self.reset_timer()
        elif kind == "ack" and self.role == "leader":
            self.heard.add(peer)
            self.confirmed[peer] = max(self.confirmed[peer], message["round"])
            if message["ok"]:
                self.match[peer] = max(self.match[peer], message["index"])
            else:
                self.next[peer] = min(self.next[peer], message["index"] + 1)

    def on_append(self, message: Message) -> tuple[bool, int]:
        """Return whether the logs match, and up to where, or else where to try again."""
        store, index = self.store, message["prev"]
        if index > store.last:
            return False, store.last
        if index > store.base and store.term_at(index) != message["prev_term"]:
            return False, min(self.commit, index - 1)
        for term, command in message["entries"]:
            index += 1
            if index > store.base and store.term_at(index) != term:
                store.put(index, term, command)
        self.commit = max(self.commit, min(message["commit"], index))
        return True, index

    def on_snapshot(self, message: Message) -> tuple[bool, int]:
        if message["last"] > self.commit:
            self.store.snapshot(message["last"], message["last_term"], message["state"])
            self.restore()
        return True, message["last"]

    def on_client(self, link: Link, words: list[str]) -> None:
        store = self.store
        match words:
            case ["status"]:
                link.send(
                    {"role": self.role, "term": store.term, "commit": self.commit}
                )
            case _ if self.role != "leader":
                link.send({"result": "not-leader"})
            case ["list"] | ["get", _]:
                self.reads.append((self.round + 1, link, words))
                self.beat_at = 0.0
            case ["add", _] | ["put", _, _] | ["cas", _, _, _] if words[-1].isdecimal():
                store.put(store.last + 1, store.term, " ".join(words))
                self.writes[store.last] = link
            case _:
                link.send({"result": "bad-request"})

    def replicate(self, peer: str) -> None:
        store, prev = self.store, self.next[peer] - 1
        if prev < store.base:
            point = {"last": store.base, "last_term": store.base_term}
            self.send(peer, "snapshot", round=self.round, **point, state=store.state)
            self.next[peer] = store.base + 1
        else:
            entries = store.entries[prev - store.base : prev - store.base + BATCH]
            point = {
                "prev": prev,
                "prev_term": store.term_at(prev),
                "commit": self.commit,
            }
            self.send(peer, "append", round=self.round, **point, entries=entries)
            self.next[peer] += len(entries)

    def tick(self) -> None:
        store, now = self.store, time.monotonic()
        if now >= self.deadline:
            if self.role != "leader":
                store.set_term(store.term + 1, self.me)
                self.become("candidate")
                self.reset_timer()
                self.votes = set()
                self.count_vote(self.me)
            elif len(self.heard) + 1 < self.quorum:
                self.become("follower")
            else:
                self.heard, self.deadline = set(), now + 2 * TIMEOUT
        beat = now >= self.beat_at
        if beat:
            self.round, self.beat_at = self.round + 1, now + HEARTBEAT
        for peer in self.peers:
            if self.role == "leader" and (beat or self.next[peer] <= store.last):
                self.replicate(peer)
            elif self.role == "candidate" and beat and peer not in self.votes:
                self.send(
                    peer,
                    "campaign",
                    last=store.last,
                    last_term=store.term_at(store.last),
                )

    def execute(self, command: str) -> str:
        match command.split():
            case ["add", value]:
                self.items.append(int(value))
            case ["put", key, value]:
                self.registers[key] = value
            case ["cas", key, expected, value]:
                if self.registers.get(key) != expected:
                    return "mismatch"
                self.registers[key] = value
        return "ok"

    def advance(self) -> None:
        """Commit, apply and answer. The whole local log must be synced by now."""
        store = self.store
        if self.role == "leader":
            index = sorted([store.last, *self.match.values()])[-self.quorum]
            if index > self.commit and store.term_at(index) == store.term:
                self.commit = index
        while self.applied < min(self.commit, store.last):
            term, command = store.entries[self.applied - store.base]
            self.applied += 1
            result = self.execute(command)
            if link := self.writes.pop(self.applied, None):
                link.send({"result": result, "term": term})
        if self.reads and (
            store.term_at(self.commit) == store.term or self.flaw == "early-read"
        ):
            confirmed = sorted([self.round, *self.confirmed.values()])[-self.quorum]
            while self.reads and self.reads[0][0] <= confirmed:
                _, link, words = self.reads.pop(0)
                value = (
                    self.items if words == ["list"] else self.registers.get(words[1])
                )
                link.send({"result": "ok", "value": value})

    def compact(self) -> None:
        if self.store.base + COMPACT_AFTER <= self.applied <= self.store.last:
            state = json.dumps({"items": self.items, "registers": self.registers})
            self.store.snapshot(self.applied, self.store.term_at(self.applied), state)

    def flush(self) -> None:
        for fd, link in list(self.links.items()):
            link.flush()
            if link.closed:
                link.sock.close()
                del self.links[fd]

    def serve(self) -> None:
        clients = socket.create_server((self.me, CLIENT_PORT), backlog=512)
        members = socket.create_server((self.me, PEER_PORT), backlog=512)
        listeners = {clients.fileno(): clients, members.fileno(): members}
        for listener in listeners.values():
            listener.setblocking(False)
        while True:
            poll = select.poll()
            for fd in listeners:
                poll.register(fd, select.POLLIN)
            for fd, link in self.links.items():
                poll.register(
                    fd, select.POLLIN | (select.POLLOUT if link.outgoing else 0)
                )
            wake = (
                self.deadline
                if self.role == "follower"
                else min(self.deadline, self.beat_at)
            )
            for fd, _ in poll.poll(max(0.0, wake - time.monotonic()) * 1000):
                if fd in listeners:
                    try:
                        sock = listeners[fd].accept()[0]
                    except OSError:
                        continue
                    self.links[sock.fileno()] = Link(sock, listeners[fd] is clients)
                    continue
                link = self.links[fd]
                for line in link.receive():
                    if link.is_client:
                        self.on_client(link, line.decode(errors="replace").split())
                    else:
                        self.on_peer(json.loads(line))
            self.tick()
            if self.flaw == "send-before-sync":
                self.flush()
            self.store.sync()
            self.advance()
            self.flush()
            self.compact()


def main() -> None:
    me, peers, directory, flaw = sys.argv[1:]
    try:
        Node(me, [peer for peer in peers.split(",") if peer], directory, flaw).serve()
    except OSError as error:
        # After a failed sync, only a fresh read of the files tells what they hold.
        print(f"stopping after an I/O error: {error}", flush=True)
        os._exit(EX_IOERR)


if __name__ == "__main__":
    main()

"""A Multi-Paxos log over UDP that replicates a set and some registers.

Usage: paxos_udp.py ADDRESS PEER,PEER,... LOG-FILE FLAW

Clients send one line over TCP: status, add VALUE, put KEY VALUE, get KEY or list.
Each pass of the event loop handles its input, syncs the log, and only then sends.
"""

import json
import os
import random
import selectors
import socket
import struct
import sys
import time
import zlib

PEER_PORT, CLIENT_PORT = 7100, 7000
TICK = 0.06
LOYAL_TICKS, QUORUM_TICKS, FORWARD_TICKS, IDLE_TICKS = 5, 12, 15, 1000
ELECTION_TICKS = (7, 12)
BATCH, MAX_UNCOMMITTED, MAX_LAG = 64, 512, 2048
EXIT_DISK = 74

# A datagram is a kind, a ballot and three numbers, followed by entries.
HEADER = struct.Struct("!BIQII")
CANVASS, SUPPORT, PREPARE, PROMISE, ACCEPT, ACCEPTED, REJECT, FORWARD, DONE = range(
    1, 10
)
# An entry is the ballot in which it was accepted, an operation, a key and a value.
ENTRY = struct.Struct("!IBHq")
NOOP, ADD, PUT = range(3)
# A record on disk is a kind, a number and an entry, followed by a checksum.
RECORD = struct.Struct("!BIIBHq")
PROMISED, STORED, COMMITTED = range(1, 4)

Entry = tuple[int, int, int, int]
Origin = socket.socket | tuple[str, int]
EMPTY: Entry = (0, NOOP, 0, 0)


def say(text: str) -> None:
    print(text, flush=True)


class Acceptor:
    """The durable state of a node, kept in an append-only file."""

    def __init__(self, path: str, flaw: str) -> None:
        self.flaw = flaw
        self.promised = self.commit = 0
        self.log: list[Entry] = []
        self.buffer = bytearray()
        self.must_sync = False
        self.file = os.fdopen(
            os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b"
        )
        data, end = self.file.read(), 0
        while end + RECORD.size + 4 <= len(data):
            body = data[end : end + RECORD.size]
            if (
                zlib.crc32(body).to_bytes(4)
                != data[end + RECORD.size : end + RECORD.size + 4]
            ):
                break
            kind, number, ballot, operation, key, value = RECORD.unpack(body)
            self.replay(kind, number, (ballot, operation, key, value))
            end += RECORD.size + 4
        self.file.truncate(end)
        # The previous process may have been killed before it synced what was just read.
        os.fsync(self.file)
        directory = os.open(os.path.dirname(path) or ".", os.O_RDONLY)
        os.fsync(directory)
        os.close(directory)
        say(
            f"loaded ballot {self.promised}, {len(self.log)} slots, {self.commit} committed"
        )

    def replay(self, kind: int, number: int, entry: Entry) -> None:
        if kind == PROMISED:
            self.promised = number
        elif kind == COMMITTED:
            self.commit = number
        else:
            self.log[number : number + 1] = [entry]

    def record(self, kind: int, number: int, entry: Entry = EMPTY) -> None:
        self.replay(kind, number, entry)
        body = RECORD.pack(kind, number, *entry)
        self.buffer += body + zlib.crc32(body).to_bytes(4)
        # The commit point can be learned again, so it needs no sync of its own.
        if kind == STORED or (kind == PROMISED and self.flaw != "unsynced-promise"):
            self.must_sync = True

    def flush(self) -> None:
        self.file.write(self.buffer)
        self.file.flush()
        self.buffer.clear()
        if self.must_sync:
            try:
                os.fdatasync(self.file)
            except OSError as error:
                if self.flaw != "retried-sync":
                    raise
                say(f"sync failed and will be retried: {error}")
            else:
                self.must_sync = False


class Node:
    """A proposer and learner, with the sockets that it serves."""

    def __init__(
        self, address: str, peers: list[str], disk: Acceptor, flaw: str
    ) -> None:
        self.peers, self.disk, self.flaw = peers, disk, flaw
        self.rank = sorted([address, *peers]).index(address)
        self.quorum = (len(peers) + 1) // 2 + 1
        self.role, self.leader = "follower", ""
        self.now = self.leader_heard = self.applied = 0
        self.deadline = random.randint(*ELECTION_TICKS)
        self.items: list[int] = []
        self.registers: dict[int, int] = {}
        # Each slot below this one is committed, or was accepted in the promised ballot.
        self.prefix = disk.commit
        self.votes: set[str] = set()
        self.reports: dict[str, dict[int, Entry]] = {}
        self.beat = self.recovered = 0
        self.beat_due = False
        self.sent: dict[str, int] = {}
        self.matched: dict[str, int] = {}
        self.echoed: dict[str, int] = {}
        self.heard: dict[str, int] = {}
        self.requests: set[int] = set()
        self.writes: dict[int, Origin] = {}
        self.reads: list[tuple[int, int, int | None, socket.socket]] = []
        self.forwarded: dict[int, tuple[int, socket.socket]] = {}
        self.clients: dict[socket.socket, tuple[int, bytes]] = {}
        self.datagrams: list[tuple[bytes, str]] = []
        self.replies: list[tuple[socket.socket, bytes]] = []
        self.udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.udp.bind((address, PEER_PORT))
        self.listener = socket.create_server((address, CLIENT_PORT), backlog=256)
        self.selector = selectors.DefaultSelector()
        for sock in (self.udp, self.listener):
            sock.setblocking(False)
            self.selector.register(sock, selectors.EVENT_READ)
        self.learn(disk.commit)

    def send(
        self,
        peer: str,
        kind: int,
        a: int = 0,
        b: int = 0,
        c: int = 0,
        entries: list[Entry] | None = None,
    ) -> None:
        body = b"".join(ENTRY.pack(*entry) for entry in entries or [])
        self.datagrams.append(
            (HEADER.pack(kind, self.disk.promised, a, b, c) + body, peer)
        )

    def reply(self, client: socket.socket, result: str, **fields: object) -> None:
        self.replies.append(
            (client, json.dumps({"result": result, **fields}).encode() + b"\n")
        )

    def follow(self) -> None:
        if self.role == "leader":
            say("stepped down")
        for origin in self.writes.values():
            if isinstance(origin, socket.socket):
                self.reply(origin, "unknown")
        for *_, client in self.reads:
            self.reply(client, "refused")
        self.writes, self.reads = {}, []
        self.role, self.leader = "follower", ""
        self.deadline = self.now + random.randint(*ELECTION_TICKS)

    def promise(self, ballot: int) -> None:
        self.follow()
        self.disk.record(PROMISED, ballot)
        self.prefix = self.disk.commit
        say(f"promised ballot {ballot}")

    def tick(self) -> None:
        self.now += 1
        if self.role == "leader":
            self.beat_due = True
            if (
                1 + sum(self.now - at <= QUORUM_TICKS for at in self.heard.values())
                < self.quorum
            ):
                self.follow()
        elif self.now >= self.deadline:
            self.follow()
            self.role, self.votes = "canvasser", set()
            self.count_votes()
        if self.role in ("canvasser", "candidate"):
            self.solicit()
        for request, (since, client) in list(self.forwarded.items()):
            if self.now - since > FORWARD_TICKS:
                del self.forwarded[request]
                self.reply(client, "unknown")
        for client, (since, _) in list(self.clients.items()):
            if self.now - since > IDLE_TICKS:
                self.forget(client)
                client.close()

    def solicit(self) -> None:
        for peer in self.peers:
            if peer not in self.votes:
                self.send(
                    peer,
                    CANVASS if self.role == "canvasser" else PREPARE,
                    self.disk.commit,
                )

    def count_votes(self) -> None:
        if len(self.votes) + 1 < self.quorum:
            return
        if self.role == "canvasser":
            self.promise((self.disk.promised // 256 + 1) * 256 + self.rank)
            self.role, self.votes, self.reports = "candidate", set(), {}
            self.solicit()
            self.count_votes()
        else:
            self.take_over()

    def take_over(self) -> None:
        """Propose again, in the new ballot, every value that may have been chosen."""
        disk = self.disk
        best = dict(enumerate(disk.log[disk.commit :], disk.commit))
        for peer in self.votes:
            for slot, entry in self.reports[peer].items():
                if slot not in best or (
                    entry[0] > best[slot][0] and self.flaw != "own-value-wins"
                ):
                    best[slot] = entry
        for slot in range(disk.commit, max(best, default=-1) + 1):
            disk.record(STORED, slot, (disk.promised, *best.get(slot, EMPTY)[1:]))
        self.role, self.recovered, self.beat_due = "leader", len(disk.log), True
        self.sent = dict.fromkeys(self.peers, disk.commit)
        self.matched = dict.fromkeys(self.peers, 0)
        self.echoed = dict.fromkeys(self.peers, 0)
        self.heard = dict.fromkeys(self.peers, self.now)
        self.requests = set()
        say(f"leading in ballot {disk.promised}, recovered {len(best)} slots")

    def on_datagram(self, data: bytes, peer: str) -> None:
        if (
            peer not in self.peers
            or len(data) < HEADER.size
            or (len(data) - HEADER.size) % ENTRY.size
        ):
            return
        kind, ballot, a, b, c = HEADER.unpack_from(data)
        entries: list[Entry] = list(ENTRY.iter_unpack(data[HEADER.size :]))
        disk = self.disk
        if kind == CANVASS:
            loyal = self.leader and self.now - self.leader_heard < LOYAL_TICKS
            if self.role != "leader" and not loyal and a + MAX_LAG >= disk.commit:
                self.send(peer, SUPPORT)
        elif kind == SUPPORT:
            if self.role == "canvasser":
                if ballot > disk.promised:
                    self.promise(ballot)
                    self.role = "canvasser"
                self.votes.add(peer)
                self.count_votes()
        elif kind == DONE:
            if a in self.forwarded:
                self.reply(self.forwarded.pop(a)[1], "ok", ballot=ballot)
        elif ballot < disk.promised:
            if kind in (PREPARE, ACCEPT):
                self.send(peer, REJECT)
        else:
            if ballot > disk.promised:
                self.promise(ballot)
            if kind == PREPARE:
                for first in range(a, max(len(disk.log), a + 1), BATCH):
                    self.send(
                        peer,
                        PROMISE,
                        first,
                        len(disk.log),
                        0,
                        disk.log[first : first + BATCH],
                    )
            elif kind == PROMISE and self.role == "candidate":
                self.on_promise(peer, a, b, entries)
            elif kind == ACCEPT:
                self.on_accept(peer, a, b, c, entries)
            elif kind == ACCEPTED and self.role == "leader":
                self.on_accepted(peer, a, b, bool(c))
            elif kind == FORWARD and self.role == "leader" and entries:
                self.on_forward(peer, a, entries[0])

    def on_promise(self, peer: str, first: int, end: int, entries: list[Entry]) -> None:
        """Collect one fragment of a promise, which reports the slots up to `end`."""
        report = self.reports.setdefault(peer, {})
        report.update(enumerate(entries, first))
        if self.flaw == "last-fragment":
            complete = first + len(entries) >= end
        else:
            complete = len(report) >= end - self.disk.commit
        if complete:
            self.votes.add(peer)
            self.count_votes()

    def on_accept(
        self, peer: str, beat: int, first: int, commit: int, entries: list[Entry]
    ) -> None:
        if self.leader != peer:
            say(f"following {peer} in ballot {self.disk.promised}")
        self.follow()
        self.leader, self.leader_heard = peer, self.now
        gap = first > self.prefix
        if not gap:
            for entry in entries[self.prefix - first :]:
                self.disk.record(STORED, self.prefix, (self.disk.promised, *entry[1:]))
                self.prefix += 1
        self.learn(min(commit, self.prefix))
        self.send(peer, ACCEPTED, beat, self.prefix, gap)

    def on_accepted(self, peer: str, beat: int, prefix: int, gap: bool) -> None:
        prefix = min(prefix, len(self.disk.log))
        self.heard[peer] = self.now
        self.matched[peer] = max(self.matched[peer], prefix)
        self.sent[peer] = prefix if gap else max(self.sent[peer], prefix)
        if self.flaw == "any-ack-confirms":
            beat = self.beat
        self.echoed[peer] = max(self.echoed[peer], beat)
        self.advance()

    def on_forward(self, peer: str, request: int, entry: Entry) -> None:
        # A request is valid in one ballot only, so this set need not outlive the reign.
        if request not in self.requests or self.flaw == "replayed-forward":
            self.requests.add(request)
            self.propose(entry, (peer, request))

    def propose(self, entry: Entry, origin: Origin) -> None:
        slot = len(self.disk.log)
        if slot - self.disk.commit < MAX_UNCOMMITTED:
            self.disk.record(STORED, slot, (self.disk.promised, *entry[1:]))
            self.writes[slot] = origin
        elif isinstance(origin, socket.socket):
            self.reply(origin, "refused")

    def advance(self) -> None:
        """Commit what a quorum holds, and serve the reads whose heartbeat a quorum has echoed."""
        self.learn(sorted([len(self.disk.log), *self.matched.values()])[-self.quorum])
        confirmed = sorted([self.beat, *self.echoed.values()])[-self.quorum]
        while (
            self.reads
            and self.reads[0][0] <= confirmed
            and self.reads[0][1] <= self.applied
        ):
            _, _, key, client = self.reads.pop(0)
            self.reply(
                client,
                "ok",
                value=self.items if key is None else self.registers.get(key),
            )

    def learn(self, commit: int) -> None:
        if commit > self.disk.commit:
            self.disk.record(COMMITTED, commit)
            self.prefix = max(self.prefix, commit)
        while self.applied < self.disk.commit:
            _, operation, key, value = self.disk.log[self.applied]
            if operation == ADD:
                self.items.append(value)
            elif operation == PUT:
                self.registers[key] = value
            origin = self.writes.pop(self.applied, None)
            if isinstance(origin, socket.socket):
                self.reply(origin, "ok", ballot=self.disk.promised)
            elif origin:
                self.send(origin[0], DONE, origin[1])
            self.applied += 1

    def on_request(self, client: socket.socket, line: str) -> None:
        match line.split():
            case ["status"]:
                self.reply(client, "ok", role=self.role, ballot=self.disk.promised)
            case ["add", value]:
                self.write(client, (0, ADD, 0, int(value)))
            case ["put", key, value]:
                self.write(client, (0, PUT, int(key), int(value)))
            case ["list" | "get", *keys] if self.role == "leader":
                slot = max(self.disk.commit, self.recovered)
                self.reads.append(
                    (self.beat + 1, slot, int(keys[0]) if keys else None, client)
                )
                self.beat_due = True
            case _:
                self.reply(client, "refused")

    def write(self, client: socket.socket, entry: Entry) -> None:
        if not (0 <= entry[2] < 1 << 16 and abs(entry[3]) < 1 << 63):
            self.reply(client, "refused")
        elif self.role == "leader":
            self.propose(entry, client)
        elif self.leader:
            request = random.getrandbits(64)
            self.forwarded[request] = (self.now, client)
            self.send(self.leader, FORWARD, request, entries=[entry])
        else:
            self.reply(client, "refused")

    def forget(self, client: socket.socket) -> None:
        del self.clients[client]
        self.selector.unregister(client)

    def on_readable(self, sock: socket.socket) -> None:
        if sock is self.udp or sock is self.listener:
            for _ in range(256):
                try:
                    if sock is self.listener:
                        client = sock.accept()[0]
                        client.settimeout(0.2)
                        self.clients[client] = (self.now, b"")
                        self.selector.register(client, selectors.EVENT_READ)
                        continue
                    data, (peer, _) = sock.recvfrom(2048)
                except OSError:
                    return
                self.on_datagram(data, peer)
            return
        try:
            chunk = sock.recv(256)
        except OSError:
            chunk = b""
        line = self.clients[sock][1] + chunk
        if not chunk or len(line) > 256:
            self.forget(sock)
            sock.close()
        elif b"\n" in line:
            self.forget(sock)
            try:
                self.on_request(sock, line.decode())
            except ValueError:
                self.reply(sock, "refused")
        else:
            self.clients[sock] = (self.now, line)

    def flush(self) -> None:
        if self.role == "leader":
            self.beat += self.beat_due
            for peer, first in self.sent.items():
                entries = self.disk.log[first : first + BATCH]
                if entries or self.beat_due:
                    self.send(peer, ACCEPT, self.beat, first, self.disk.commit, entries)
                    self.sent[peer] += len(entries)
            self.beat_due = False
            self.advance()
        self.disk.flush()
        for data, peer in self.datagrams:
            try:
                self.udp.sendto(data, (peer, PEER_PORT))
            except OSError as error:
                say(f"cannot send to {peer}: {error}")
        for client, data in self.replies:
            try:
                client.sendall(data)
            except OSError:
                pass
            finally:
                client.close()
        self.datagrams, self.replies = [], []

    def run(self) -> None:
        next_tick = time.monotonic() + TICK
        while True:
            for key, _ in self.selector.select(max(0, next_tick - time.monotonic())):
                assert isinstance(key.fileobj, socket.socket)
                self.on_readable(key.fileobj)
            if time.monotonic() >= next_tick:
                next_tick = time.monotonic() + TICK
                self.tick()
            self.flush()


def main() -> None:
    address, peers, path, flaw = sys.argv[1:]
    try:
        Node(
            address,
            [peer for peer in peers.split(",") if peer],
            Acceptor(path, flaw),
            flaw,
        ).run()
    except OSError as error:
        say(f"stopping: {error}")
        os._exit(EXIT_DISK)


if __name__ == "__main__":
    main()

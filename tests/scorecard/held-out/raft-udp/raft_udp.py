"""A set and some registers, replicated by Raft over UDP.

The nodes exchange JSON datagrams, and clients speak HTTP. The protocol has pre-votes, a quorum
check, reads by read index, and snapshots. One thread does all the work in turns: it takes its
input, syncs the journal, and only then sends anything.
"""

import argparse
import contextlib
import json
import os
import random
import selectors
import socket
import sys
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

FLAWS = ("reply-by-index", "blind-truncate", "early-read", "lazy-vote", "kept-tail")

PEER_PORT = 7000
CLIENT_PORT = 8000
HEARTBEAT = 0.08
ELECTION = 0.4
# These two limits keep every datagram within one frame.
BATCH_ENTRIES = 20
CHUNK_CHARACTERS = 900
# A log that has this many applied entries is cut down to the newest few of them.
COMPACT_AT = 700
COMPACT_TO = 100
EXIT_DISK = 74

Message = dict[str, Any]
Command = list[Any]
Entry = tuple[int, Command]


def encode(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


class Journal:
    """A file of records, each on one line behind its checksum.

    Any disk error ends the process, since the file's content is then unknown.
    """

    def __init__(self, directory: str, flaw: str) -> None:
        self.directory = directory
        self.path = os.path.join(directory, "journal")
        self.flaw = flaw
        self.fd = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o644)
        self.pending: list[list[Any]] = []

    def recover(self) -> list[list[Any]]:
        """Return the records before the first damaged one, and make them durable."""
        with open(self.path, "rb") as file:
            data = file.read()
        records = []
        end = 0
        for line in data.split(b"\n")[:-1]:
            if line[:9] != b"%08x " % zlib.crc32(line[9:]):
                break
            records.append(json.loads(line[9:]))
            end += len(line) + 1
        if end < len(data) and self.flaw != "kept-tail":
            os.ftruncate(self.fd, end)
        os.fsync(self.fd)
        self.sync_directory()
        return records

    def add(self, *record: object) -> None:
        self.pending.append(list(record))

    def flush(self) -> None:
        if not self.pending:
            return
        self.write(self.fd, self.pending)
        has_entries = any(record[0] != "vote" for record in self.pending)
        if has_entries or self.flaw != "lazy-vote":
            os.fsync(self.fd)
        self.pending = []

    def replace(self, records: list[list[Any]]) -> None:
        """Replace the file and all pending records in one atomic step."""
        fresh = self.path + ".new"
        fd = os.open(fresh, os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o644)
        self.write(fd, records)
        os.fsync(fd)
        os.rename(fresh, self.path)
        self.sync_directory()
        os.close(self.fd)
        self.fd = fd
        self.pending = []

    def sync_directory(self) -> None:
        fd = os.open(self.directory, os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)

    @staticmethod
    def write(fd: int, records: list[list[Any]]) -> None:
        bodies = (encode(record).encode() for record in records)
        data = b"".join(b"%08x %s\n" % (zlib.crc32(body), body) for body in bodies)
        while data:
            data = data[os.write(fd, data) :]


@dataclass
class Store:
    """The state machine."""

    items: list[int] = field(default_factory=list)
    registers: dict[str, int] = field(default_factory=dict)

    def apply(self, command: Command) -> bool:
        """Carry out a command. Only a compare-and-set can return false."""
        match command:
            case ["add", value]:
                self.items.append(value)
            case ["put", key, value]:
                self.registers[key] = value
            case ["cas", key, value, expected]:
                if self.registers.get(key) != expected:
                    return False
                self.registers[key] = value
        return True

    def dump(self) -> list[Any]:
        return [self.items, self.registers]


@dataclass
class Client:
    """An HTTP connection, which has at most one request open."""

    sock: socket.socket
    received: bytes = b""
    unsent: bytes = b""
    closed: bool = False


@dataclass
class Transfer:
    """A snapshot on its way to one follower."""

    index: int
    term: int
    text: str
    offset: int = 0


@dataclass
class Progress:
    """What a leader knows about one follower."""

    next: int
    heard: float
    match: int = 0
    beat: int = 0
    transfer: Transfer | None = None


@dataclass
class Read:
    """A read that waits for a quorum to answer `beat`, and for `index` to be applied."""

    client: Client
    key: str | None
    beat: int
    index: int


class Node:
    """The protocol. It leaves its output in `outbox` and `replies`."""

    def __init__(self, me: str, peers: list[str], directory: str, flaw: str) -> None:
        self.me = me
        self.peers = peers
        self.quorum = (len(peers) + 1) // 2 + 1
        self.flaw = flaw
        self.journal = Journal(directory, flaw)
        self.outbox: list[tuple[str, Message]] = []
        self.replies: list[tuple[Client, int, Message]] = []

        self.term = 0
        self.voted: str | None = None
        # The log holds the entries after the index `base`.
        self.base = 0
        self.base_term = 0
        self.log: list[Entry] = []
        self.store = Store()
        self.applied = 0
        for record in self.journal.recover():
            self.replay(record)
        self.commit = self.applied

        self.role = "follower"
        self.leader: str | None = None
        self.leader_heard = 0.0
        self.votes: set[str] = set()
        self.deadline = 0.0
        self.progress: dict[str, Progress] = {}
        self.first_own = 0
        self.beat = 0
        self.beat_wanted = False
        self.writes: dict[int, tuple[int, Client]] = {}
        self.reads: list[Read] = []
        self.incoming_id = (0, 0)
        self.incoming = ""
        self.reset_timer()
        print(f"started in term {self.term} with {self.last} entries", flush=True)

    # These methods keep the log and the journal in step.

    def replay(self, record: list[Any]) -> None:
        match record:
            case ["snapshot", applied, base, base_term, state]:
                self.applied, self.base, self.base_term = applied, base, base_term
                self.store = Store(*state)
            case ["vote", term, voted]:
                self.term, self.voted = term, voted
            case ["entry", term, command]:
                self.log.append((term, command))
            case ["cut", index]:
                del self.log[index - self.base :]

    @property
    def last(self) -> int:
        return self.base + len(self.log)

    def term_at(self, index: int) -> int:
        return (
            self.base_term if index == self.base else self.log[index - self.base - 1][0]
        )

    def set_vote(self, term: int, voted: str | None) -> None:
        self.term, self.voted = term, voted
        self.journal.add("vote", term, voted)

    def append(self, term: int, command: Command) -> None:
        self.log.append((term, command))
        self.journal.add("entry", term, command)

    def cut_after(self, index: int) -> None:
        if index < self.last:
            del self.log[index - self.base :]
            self.journal.add("cut", index)

    def checkpoint(self) -> None:
        self.journal.replace(
            [
                [
                    "snapshot",
                    self.applied,
                    self.base,
                    self.base_term,
                    self.store.dump(),
                ],
                ["vote", self.term, self.voted],
                *(["entry", term, command] for term, command in self.log),
            ]
        )

    def drop_through(self, index: int, term: int) -> None:
        del self.log[: index - self.base]
        self.base, self.base_term = index, term

    # These methods hold elections.

    def send(self, peer: str, kind: str, **fields: object) -> None:
        self.outbox.append((peer, {"type": kind, "term": self.term, **fields}))

    def reset_timer(self) -> None:
        self.deadline = time.monotonic() + random.uniform(ELECTION, 2 * ELECTION)

    def follow(self, leader: str | None) -> None:
        if self.role == "leader":
            print("stepped down", flush=True)
            self.reset_timer()
        self.role = "follower"
        self.leader = leader
        self.progress = {}
        # Open writes stay, since the next leader may still commit them.
        for read in self.reads:
            self.replies.append((read.client, 409, {"error": "not the leader"}))
        self.reads = []
        if leader is not None:
            self.leader_heard = time.monotonic()
            self.reset_timer()

    def campaign(self, role: str, kind: str) -> None:
        self.role = role
        self.leader = None
        self.votes = {self.me}
        self.reset_timer()
        for peer in self.peers:
            self.send(peer, kind, last=self.last, last_term=self.term_at(self.last))

    def lead(self) -> None:
        print(f"became leader in term {self.term}", flush=True)
        self.role = "leader"
        self.leader = self.me
        now = time.monotonic()
        self.progress = {peer: Progress(self.last + 1, now) for peer in self.peers}
        self.append(self.term, ["noop"])
        self.first_own = self.last
        self.beat_wanted = True

    def up_to_date(self, message: Message) -> bool:
        theirs: tuple[int, int] = (message["last_term"], message["last"])
        return theirs >= (self.term_at(self.last), self.last)

    def receive(self, peer: str, message: Message) -> None:
        kind = message["type"]
        if message["term"] > self.term:
            self.set_vote(message["term"], None)
            self.follow(None)
        if message["term"] < self.term:
            if kind in ("prevote", "vote", "append", "snapshot"):
                self.send(peer, "outdated")
        elif kind == "prevote":
            recent = time.monotonic() - self.leader_heard < ELECTION
            led = self.role == "leader" or (self.leader is not None and recent)
            if not led and self.up_to_date(message):
                self.send(peer, "prevote-granted")
        elif kind == "prevote-granted" and self.role == "precandidate":
            self.votes.add(peer)
            if len(self.votes) >= self.quorum:
                self.set_vote(self.term + 1, self.me)
                self.campaign("candidate", "vote")
        elif kind == "vote":
            if self.voted in (None, peer) and self.up_to_date(message):
                self.set_vote(self.term, peer)
                self.follow(self.leader)
                self.reset_timer()
                self.send(peer, "vote-granted")
        elif kind == "vote-granted" and self.role == "candidate":
            self.votes.add(peer)
            if len(self.votes) >= self.quorum:
                self.lead()
        elif kind == "append":
            self.follow(peer)
            self.take_entries(peer, message)
        elif kind == "snapshot":
            self.follow(peer)
            self.take_chunk(peer, message)
        elif kind in ("accepted", "rejected", "chunk-taken") and self.role == "leader":
            self.take_answer(peer, message)

    # These methods are the follower's side of replication.

    def take_entries(self, peer: str, message: Message) -> None:
        index, beat = message["prev"], message["beat"]
        if index < self.base:
            self.send(peer, "accepted", beat=beat, match=self.base)
            return
        if index > self.last:
            self.send(peer, "rejected", beat=beat, next=self.last + 1)
            return
        if self.term_at(index) != message["prev_term"]:
            self.send(peer, "rejected", beat=beat, next=min(self.commit + 1, index))
            return
        if self.flaw == "blind-truncate":
            self.cut_after(index)
        for term, command in message["entries"]:
            index += 1
            if index > self.last or self.term_at(index) != term:
                self.cut_after(index - 1)
                self.append(term, command)
        self.commit = max(self.commit, min(message["commit"], index))
        self.send(peer, "accepted", beat=beat, match=index)

    def take_chunk(self, peer: str, message: Message) -> None:
        index, beat = message["index"], message["beat"]
        if index > self.commit:
            if self.incoming_id != (self.term, index):
                self.incoming_id, self.incoming = (self.term, index), ""
            if message["offset"] == len(self.incoming):
                self.incoming += message["data"]
            if len(self.incoming) < message["size"]:
                self.send(
                    peer,
                    "chunk-taken",
                    beat=beat,
                    index=index,
                    offset=len(self.incoming),
                )
                return
            self.install(index, message["index_term"])
        self.send(peer, "accepted", beat=beat, match=index)

    def install(self, index: int, term: int) -> None:
        if index > self.last or self.term_at(index) != term:
            self.log = []
        self.drop_through(index, term)
        self.store = Store(*json.loads(self.incoming))
        self.incoming = ""
        self.commit = self.applied = index
        self.checkpoint()
        for covered in [waiting for waiting in self.writes if waiting <= index]:
            self.abandon(covered)
        print(f"installed a snapshot at {index}", flush=True)

    # These methods are the leader's side of replication.

    def replicate(self, peer: str) -> None:
        progress = self.progress[peer]
        if progress.next <= self.base:
            self.send_chunk(peer, progress)
            return
        progress.transfer = None
        prev = progress.next - 1
        entries = self.log[prev - self.base : prev - self.base + BATCH_ENTRIES]
        progress.next += len(entries)
        self.send(
            peer,
            "append",
            beat=self.beat,
            prev=prev,
            prev_term=self.term_at(prev),
            commit=self.commit,
            entries=entries,
        )

    def send_chunk(self, peer: str, progress: Progress) -> None:
        transfer = progress.transfer
        if transfer is None or transfer.index < progress.next:
            term = self.term_at(min(self.applied, self.last))
            transfer = progress.transfer = Transfer(
                self.applied, term, encode(self.store.dump())
            )
        self.send(
            peer,
            "snapshot",
            beat=self.beat,
            index=transfer.index,
            index_term=transfer.term,
            size=len(transfer.text),
            offset=transfer.offset,
            data=transfer.text[transfer.offset : transfer.offset + CHUNK_CHARACTERS],
        )

    def take_answer(self, peer: str, message: Message) -> None:
        progress = self.progress[peer]
        progress.heard = time.monotonic()
        progress.beat = max(progress.beat, message["beat"])
        if message["type"] == "accepted":
            progress.match = max(progress.match, min(message["match"], self.last))
            advanced = progress.match >= progress.next or progress.next > self.base
            progress.next = max(progress.next, progress.match + 1)
            if advanced and progress.next <= self.last:
                self.replicate(peer)
        elif message["type"] == "rejected":
            if message["next"] < progress.next:
                progress.next = message["next"]
                self.replicate(peer)
        elif (
            (transfer := progress.transfer) is not None
            and transfer.index == message["index"]
            and transfer.offset != message["offset"]
        ):
            transfer.offset = message["offset"]
            self.replicate(peer)

    def agreed(self, own: int, others: list[int]) -> int:
        """Return the highest number that a quorum has reached."""
        return sorted([own, *others], reverse=True)[self.quorum - 1]

    # These methods serve the clients.

    def request(self, client: Client, path: list[str]) -> None:
        match path:
            case ["status"]:
                self.replies.append(
                    (client, 200, {"role": self.role, "term": self.term})
                )
            case _ if self.role != "leader":
                self.replies.append((client, 409, {"error": "not the leader"}))
            case ["items"]:
                self.read(client, None)
            case ["get", key]:
                self.read(client, key)
            case ["add", value] if value.isdecimal():
                self.propose(client, ["add", int(value)])
            case ["put", key, value] if value.isdecimal():
                self.propose(client, ["put", key, int(value)])
            case ["cas", key, value, old] if value.isdecimal():
                self.propose(
                    client,
                    ["cas", key, int(value), int(old) if old.isdecimal() else None],
                )
            case _:
                self.replies.append((client, 404, {"error": "no such request"}))

    def propose(self, client: Client, command: Command) -> None:
        self.append(self.term, command)
        self.abandon(self.last)
        self.writes[self.last] = (self.term, client)
        self.beat_wanted = True

    def abandon(self, index: int) -> None:
        if (waiting := self.writes.pop(index, None)) is not None:
            self.replies.append((waiting[1], 504, {"error": "the outcome is unknown"}))

    def read(self, client: Client, key: str | None) -> None:
        # A new leader's commit index may lag until an entry of its own term is committed.
        index = (
            self.commit
            if self.flaw == "early-read"
            else max(self.commit, self.first_own)
        )
        self.reads.append(Read(client, key, self.beat + 1, index))
        self.beat_wanted = True

    def apply_committed(self) -> None:
        while self.applied < min(self.commit, self.last):
            term, command = self.log[self.applied - self.base]
            self.applied += 1
            done = self.store.apply(command)
            if (waiting := self.writes.pop(self.applied, None)) is None:
                continue
            proposed_in, client = waiting
            if proposed_in == term or self.flaw == "reply-by-index":
                self.replies.append((client, 200 if done else 412, {"term": term}))
            else:
                self.replies.append(
                    (client, 409, {"error": "another leader replaced it"})
                )

    def answer_reads(self) -> None:
        beat = self.agreed(
            self.beat, [progress.beat for progress in self.progress.values()]
        )
        while (
            self.reads
            and self.reads[0].beat <= beat
            and self.reads[0].index <= self.applied
        ):
            read = self.reads.pop(0)
            value = (
                self.store.items
                if read.key is None
                else self.store.registers.get(read.key)
            )
            self.replies.append((read.client, 200, {"value": value}))

    def finish_turn(self) -> None:
        """Run the timers, apply what is committed, and make the turn's changes durable."""
        now = time.monotonic()
        if self.role == "leader":
            live = sum(
                now - progress.heard < 2 * ELECTION
                for progress in self.progress.values()
            )
            if live + 1 < self.quorum:
                self.follow(None)
        elif now >= self.deadline:
            self.campaign("precandidate", "prevote")
        if self.role == "leader":
            stored = self.agreed(
                self.last, [progress.match for progress in self.progress.values()]
            )
            if stored >= self.first_own:
                self.commit = max(self.commit, stored)
        self.apply_committed()
        if self.role == "leader":
            self.answer_reads()
            if self.beat_wanted or now >= self.deadline:
                self.beat += 1
                self.beat_wanted = False
                self.deadline = now + HEARTBEAT
                for peer in self.peers:
                    self.replicate(peer)
        if self.base + COMPACT_AT <= self.applied <= self.last:
            index = self.applied - COMPACT_TO
            self.drop_through(index, self.term_at(index))
            self.checkpoint()
            print(f"compacted the log through {index}", flush=True)
        self.journal.flush()


class Server:
    """The sockets around a node."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.selector = selectors.DefaultSelector()
        self.udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.udp.bind(("", PEER_PORT))
        self.listener = socket.create_server(("", CLIENT_PORT), backlog=512)
        for sock in (self.udp, self.listener):
            sock.setblocking(False)
            self.selector.register(sock, selectors.EVENT_READ)

    def run(self) -> None:
        node = self.node
        while True:
            wait = min(max(node.deadline - time.monotonic(), 0.0), 2 * ELECTION)
            for key, events in self.selector.select(wait):
                if key.fileobj is self.udp:
                    self.take_datagrams()
                elif key.fileobj is self.listener:
                    self.accept()
                elif events & selectors.EVENT_READ:
                    self.take_request(key.data)
                else:
                    self.drain(key.data)
            node.finish_turn()
            for peer, message in node.outbox:
                # A datagram that cannot be sent is the same as one that is lost.
                with contextlib.suppress(OSError):
                    self.udp.sendto(encode(message).encode(), (peer, PEER_PORT))
            node.outbox.clear()
            for client, status, body in node.replies:
                text = encode(body).encode()
                client.unsent += b"HTTP/1.1 %d Reply\r\n" % status
                client.unsent += b"Content-Length: %d\r\n\r\n%s" % (len(text), text)
                self.drain(client)
            node.replies.clear()

    def take_datagrams(self) -> None:
        for _ in range(256):
            try:
                data, (peer, _port) = self.udp.recvfrom(65536)
                message = json.loads(data)
            except OSError:
                return
            except ValueError:
                continue
            if peer in self.node.peers:
                self.node.receive(peer, message)

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            for _ in range(64):
                sock = self.listener.accept()[0]
                sock.setblocking(False)
                self.selector.register(sock, selectors.EVENT_READ, Client(sock))

    def take_request(self, client: Client) -> None:
        """Read from a client. A request says everything in its path, and has no body."""
        try:
            data = client.sock.recv(65536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close(client)
            return
        client.received += data
        head, complete, rest = client.received.partition(b"\r\n\r\n")
        if complete:
            client.received = rest
            target = head.decode("latin-1").partition(" /")[2].partition(" ")[0]
            self.node.request(client, target.split("/"))

    def drain(self, client: Client) -> None:
        if client.closed:
            return
        try:
            client.unsent = client.unsent[client.sock.send(client.unsent) :]
        except BlockingIOError:
            pass
        except OSError:
            self.close(client)
            return
        events = selectors.EVENT_WRITE if client.unsent else selectors.EVENT_READ
        self.selector.modify(client.sock, events, client)

    def close(self, client: Client) -> None:
        client.closed = True
        self.selector.unregister(client.sock)
        client.sock.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ip", required=True)
    parser.add_argument("--peers", required=True)
    parser.add_argument("--dir", required=True)
    parser.add_argument("--flaw", choices=("none", *FLAWS), default="none")
    args = parser.parse_args()
    try:
        Server(Node(args.ip, args.peers.split(","), args.dir, args.flaw)).run()
    except OSError as error:
        with contextlib.suppress(OSError):
            print(f"stopping: {error}", flush=True)
        sys.exit(EXIT_DISK)


if __name__ == "__main__":
    main()

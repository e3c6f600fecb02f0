"""A replicated set and registers, kept by a protocol in the style of Zab.

A node is looking, following or leading. A looking node polls its peers and votes for the
best history that could gather a quorum. The winner takes a new epoch from a quorum
(discovery), gives that quorum its history (synchronisation), and then orders the writes
(broadcast). The election is only a hint: safety rests on the later phases, and on no clock.

Peers exchange lines of JSON over TCP, and clients use HTTP. One thread does everything.
"""

import argparse
import asyncio
import bisect
import contextlib
import json
import os
import random
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

FLAWS = (
    "none",
    "unconfirmed-read",
    "sync-gap",
    "endless-handshake",
    "untrimmed-tail",
    "epoch-before-history",
)
PEER_PORT = 7000
CLIENT_PORT = 8000
DISK_ERROR_EXIT = 74
LINE_LIMIT = 1 << 27

# These times are in seconds.
POLL_EVERY = 0.05
POLL_TIMEOUT = 0.4
SETTLE = 0.12
CAMPAIGN_LIMIT = 1.5
TICK = 0.1
LEADER_TIMEOUT = 0.5
HANDSHAKE_TIMEOUT = 1.0

# A leader counts its time in ticks.
SILENT_TICKS = 6
HANDSHAKE_TICKS = 10
SHORT_REIGN_TICKS = 15

# A transaction is a zxid, a key and a value. A zxid has the epoch in its upper half.
Txn = tuple[int, int, int]
Message = dict[str, Any]
Reply = tuple[int, Message]
SET_KEY = -1
BODY = struct.Struct(">Qqq")
RECORD_SIZE = BODY.size + 4
LINK_ERRORS = (OSError, EOFError, ValueError)


def say(text: str) -> None:
    """Print one line of the node's log."""
    with contextlib.suppress(OSError):
        os.write(1, f"{text}\n".encode())


@contextlib.contextmanager
def exit_on_disk_error() -> Iterator[None]:
    """End the process at a disk error, after which memory and disk may disagree."""
    try:
        yield
    except OSError as error:
        say(f"stopping after a disk error: {error}")
        os._exit(DISK_ERROR_EXIT)


def write_all(fd: int, data: bytes) -> None:
    """Write all the bytes, even if the kernel takes them in parts."""
    while data:
        data = data[os.write(fd, data) :]


class Disk:
    """The epochs and the history. Every change is durable when its method returns."""

    def __init__(self, directory: Path, flaw: str) -> None:
        self.directory = directory
        self.accepted = 0
        self.current = 0
        self.log: list[Txn] = []
        self.offsets: list[int] = []
        with exit_on_disk_error():
            epochs = directory / "epochs"
            if epochs.exists():
                self.accepted, self.current = json.loads(epochs.read_bytes())
            path = directory / "txnlog"
            self.fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
            intact = self.replay(path.read_bytes())
            if flaw != "untrimmed-tail":
                os.ftruncate(self.fd, intact)
            # The last process may have died between a write and its sync.
            os.fsync(self.fd)
        # This also keeps a node whose disk is still bad out of the election.
        self.save_epochs(self.accepted, self.current)

    def replay(self, data: bytes) -> int:
        """Load the records up to the first damaged one, and return their length."""
        offset = 0
        while offset + RECORD_SIZE <= len(data):
            body = data[offset : offset + BODY.size]
            checksum = data[offset + BODY.size : offset + RECORD_SIZE]
            if zlib.crc32(body).to_bytes(4) != checksum:
                break
            self.log.append(BODY.unpack(body))
            self.offsets.append(offset)
            offset += RECORD_SIZE
        return offset

    def save_epochs(self, accepted: int, current: int) -> None:
        """Store the last epoch promised, and the last whose history was adopted."""
        with exit_on_disk_error():
            draft = self.directory / "epochs.new"
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
            write_all(fd, json.dumps([accepted, current]).encode())
            os.fsync(fd)
            os.close(fd)
            draft.replace(self.directory / "epochs")
            fd = os.open(self.directory, os.O_RDONLY)
            os.fsync(fd)
            os.close(fd)
        self.accepted, self.current = accepted, current

    def append(self, txns: list[Txn]) -> None:
        """Add transactions to the end of the history."""
        if not txns:
            return
        bodies = [BODY.pack(*txn) for txn in txns]
        data = b"".join(body + zlib.crc32(body).to_bytes(4) for body in bodies)
        with exit_on_disk_error():
            end = os.fstat(self.fd).st_size
            write_all(self.fd, data)
            os.fsync(self.fd)
        self.log.extend(txns)
        self.offsets.extend(range(end, end + len(data), RECORD_SIZE))

    def truncate(self, zxid: int) -> None:
        """Drop every transaction after this one."""
        keep = self.count_through(zxid)
        if keep < len(self.log):
            with exit_on_disk_error():
                os.ftruncate(self.fd, self.offsets[keep])
                os.fsync(self.fd)
            del self.log[keep:]
            del self.offsets[keep:]

    def count_through(self, zxid: int) -> int:
        """Count the transactions up to and including this one."""
        return bisect.bisect_right(self.log, zxid, key=lambda txn: txn[0])

    def last(self) -> int:
        """Return the last zxid, or zero if the history is empty."""
        return self.log[-1][0] if self.log else 0

    def epoch_ends(self) -> list[int]:
        """List the last zxid of each epoch in the history, with the newest first."""
        ends = []
        count = len(self.log)
        while count:
            ends.append(self.log[count - 1][0])
            count = self.count_through(ends[-1] >> 32 << 32)
        return ends

    def last_shared(self, other_ends: list[int]) -> int:
        """Find the last zxid that is also in the history with these epoch ends."""
        own = {end >> 32: end for end in self.epoch_ends()}
        for end in other_ends:
            if end >> 32 in own:
                return min(end, own[end >> 32])
        return 0


class Store:
    """The state that the committed transactions make."""

    def __init__(self) -> None:
        self.applied = 0
        self.items: list[int] = []
        self.registers: dict[int, int] = {}

    def apply_through(self, disk: Disk, zxid: int) -> None:
        """Apply what is new in the history, up to this transaction."""
        for _, key, value in disk.log[self.applied : disk.count_through(zxid)]:
            if key == SET_KEY:
                self.items.append(value)
            else:
                self.registers[key] = value
            self.applied += 1


@dataclass
class Link:
    """A connection to a peer."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    @classmethod
    async def dial(cls, address: str) -> "Link":
        """Connect to a peer."""
        async with asyncio.timeout(POLL_TIMEOUT):
            streams = await asyncio.open_connection(
                address, PEER_PORT, limit=LINE_LIMIT
            )
        return cls(*streams)

    def send(self, kind: str, **fields: object) -> None:
        """Queue a message. A broken connection shows up at the next receive."""
        if not self.writer.is_closing():
            self.writer.write(json.dumps({"type": kind, **fields}).encode() + b"\n")

    async def receive(self, limit: float | None) -> Message:
        """Wait for the next message, for at most this many seconds."""
        async with asyncio.timeout(limit):
            line = await self.reader.readuntil(b"\n")
        message: Message = json.loads(line)
        return message

    def close(self) -> None:
        """Close the connection at once."""
        if not self.writer.is_closing():
            self.writer.transport.abort()


@dataclass
class Learner:
    """What a leader knows about one connected follower."""

    link: Link
    epoch_ends: list[int] | None = None
    forwarding: bool = False
    synced: bool = False
    acked: int = 0
    confirmed: int = 0
    silent: int = 0


class Leader:
    """One attempt to lead, and the reign that follows if it succeeds."""

    def __init__(self, node: "Node") -> None:
        self.node = node
        self.disk = node.disk
        self.learners: dict[int, Learner] = {}
        self.promised = {node.id}
        self.epoch = 0
        self.discovered = False
        self.established = False
        self.ended = False
        self.committed = 0
        self.round = 0
        self.queue: list[tuple[int, int, asyncio.Future[bool]]] = []
        self.writes: dict[int, asyncio.Future[bool]] = {}
        self.reads: list[tuple[int, Callable[[bool], None]]] = []

    async def run(self) -> int:
        """Send heartbeats until there is no quorum, and return the ticks that passed."""
        ticks = 0
        while not self.ended:
            await asyncio.sleep(TICK)
            ticks += 1
            for peer, learner in list(self.learners.items()):
                learner.silent += 1
                if learner.silent > (
                    SILENT_TICKS if learner.synced else HANDSHAKE_TICKS
                ):
                    self.learners.pop(peer).link.close()
            self.broadcast("ping", round=self.round)
            if self.established or ticks > HANDSHAKE_TICKS:
                self.check_quorum()
        return ticks

    def check_quorum(self) -> None:
        """Resign unless a quorum is in step with this leader."""
        if len(self.synced()) + 1 < self.node.quorum:
            self.resign("no quorum")

    def resign(self, reason: str) -> None:
        """Stop leading. The outcome of every open write is unknown."""
        if self.ended:
            return
        say(f"resigning epoch {self.epoch}: {reason}")
        self.ended = True
        self.node.leader = None
        for learner in self.learners.values():
            learner.link.close()
        self.learners.clear()
        for future in [*self.writes.values(), *(write[2] for write in self.queue)]:
            future.set_result(False)
        for _, answer in self.reads:
            answer(False)

    def synced(self) -> list[Learner]:
        """List the followers that have adopted this leader's history."""
        return [learner for learner in self.learners.values() if learner.synced]

    def broadcast(self, kind: str, **fields: object) -> None:
        """Send a message to each follower that has been sent the history."""
        for learner in self.learners.values():
            if learner.forwarding:
                learner.link.send(kind, **fields)

    async def serve(self, link: Link, info: Message) -> None:
        """Handle one follower's connection, from its first message on."""
        peer = info["id"]
        self.node.highest_epoch = max(self.node.highest_epoch, info["accepted"])
        if self.epoch and info["accepted"] > self.epoch:
            self.resign("a follower has promised a later epoch")
            return
        if peer in self.learners:
            self.learners[peer].link.close()
        learner = self.learners[peer] = Learner(link)
        if self.epoch:
            link.send("newepoch", epoch=self.epoch)
        elif len(self.learners) + 1 >= self.node.quorum:
            self.epoch = max(self.node.highest_epoch, self.disk.accepted) + 1
            self.disk.save_epochs(self.epoch, self.disk.current)
            for each in self.learners.values():
                each.link.send("newepoch", epoch=self.epoch)
        try:
            while True:
                message = await link.receive(None)
                if self.learners.get(peer) is not learner:
                    return
                learner.silent = 0
                self.handle(peer, learner, message)
        finally:
            if self.learners.get(peer) is learner:
                del self.learners[peer]

    def handle(self, peer: int, learner: Learner, message: Message) -> None:
        """Act on one message from a follower."""
        match message["type"]:
            case "ackepoch":
                self.on_ack_epoch(peer, learner, message)
            case "ackleader":
                self.on_ack_leader(learner, message["zxid"])
            case "ack":
                learner.acked = message["zxid"]
                self.commit()
            case "pong":
                learner.confirmed = message["round"]
                self.release_reads()
            case "read":
                self.confirm(partial(self.answer_read, learner, message["id"]))

    def on_ack_epoch(self, peer: int, learner: Learner, message: Message) -> None:
        """Count a promise, and begin to synchronise once a quorum has promised."""
        learner.epoch_ends = message["ends"]
        if not self.discovered:
            if (message["current"], message["zxid"]) > (
                self.disk.current,
                self.disk.last(),
            ):
                self.resign("a follower has a later history")
                return
            # A node that had accepted this epoch before may have promised it to a rival.
            if message["fresh"]:
                self.promised.add(peer)
            if len(self.promised) < self.node.quorum:
                return
            self.disk.save_epochs(self.epoch, self.epoch)
            self.discovered = True
        for each in self.learners.values():
            if each.epoch_ends is not None and not each.forwarding:
                self.send_history(each, each.epoch_ends)

    def send_history(self, learner: Learner, epoch_ends: list[int]) -> None:
        """Tell a follower what to drop and to add, and forward all proposals from now on."""
        shared = self.disk.last_shared(epoch_ends)
        end = len(self.disk.log)
        if self.node.flaw == "sync-gap" and self.established:
            end = self.disk.count_through(self.committed)
        txns = self.disk.log[self.disk.count_through(shared) : end]
        learner.link.send("newleader", epoch=self.epoch, keep=shared, txns=txns)
        learner.forwarding = True

    def on_ack_leader(self, learner: Learner, zxid: int) -> None:
        """Note that a follower has the history, which is committed once a quorum has it."""
        learner.synced = True
        learner.acked = zxid
        if self.established:
            self.commit()
            learner.link.send("uptodate", zxid=self.committed)
        elif len(self.synced()) + 1 >= self.node.quorum:
            self.established = True
            self.committed = self.disk.last()
            self.node.store.apply_through(self.disk, self.committed)
            say(f"leading epoch {self.epoch} from {self.committed:#x}")
            for each in self.synced():
                each.link.send("uptodate", zxid=self.committed)

    def write(self, key: int, value: int) -> asyncio.Future[bool]:
        """Queue a write for the next batch. The result says whether it was committed."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[bool] = loop.create_future()
        if not self.queue:
            loop.call_soon(self.propose)
        self.queue.append((key, value, future))
        return future

    def propose(self) -> None:
        """Send the queued writes to the followers, and log them while they travel."""
        if self.ended:
            return
        zxid = max(self.disk.last(), self.epoch << 32)
        txns = []
        for key, value, future in self.queue:
            zxid += 1
            txns.append((zxid, key, value))
            self.writes[zxid] = future
        self.queue.clear()
        self.broadcast("proposal", txns=txns)
        self.disk.append(txns)

    def reached_by_quorum(self, marks: list[int]) -> int:
        """Find the highest mark that enough followers have to make a quorum with us."""
        needed = self.node.quorum - 1
        return sorted(marks)[-needed] if len(marks) >= needed else 0

    def commit(self) -> None:
        """Commit what a quorum has logged."""
        zxid = self.reached_by_quorum([learner.acked for learner in self.synced()])
        if zxid > self.committed:
            self.committed = zxid
            self.node.store.apply_through(self.disk, zxid)
            self.broadcast("commit", zxid=zxid)
            for done in [each for each in self.writes if each <= zxid]:
                self.writes.pop(done).set_result(True)

    def confirm(self, answer: Callable[[bool], None]) -> None:
        """Answer yes once a quorum has shown that it still follows, or no on resigning."""
        if self.node.flaw == "unconfirmed-read":
            answer(True)
            return
        self.round += 1
        self.reads.append((self.round, answer))
        self.broadcast("ping", round=self.round)

    def release_reads(self) -> None:
        """Answer the reads whose heartbeat a quorum has echoed."""
        reached = self.reached_by_quorum(
            [learner.confirmed for learner in self.synced()]
        )
        while self.reads and self.reads[0][0] <= reached:
            self.reads.pop(0)[1](True)

    def answer_read(self, learner: Learner, read: int, confirmed: bool) -> None:
        """Tell a follower how far it must apply the history before it serves a read."""
        if confirmed:
            learner.link.send("readable", id=read, zxid=self.committed)


class Follower:
    """One connection to a leader. A node promises nothing else while it lasts."""

    def __init__(self, node: "Node", link: Link) -> None:
        self.node = node
        self.disk = node.disk
        self.link = link
        self.established = False
        self.last_read = 0
        self.reads: dict[int, Callable[[bool], None]] = {}

    async def run(self) -> None:
        """Follow until the connection breaks or the leader falls silent."""
        self.link.send("followerinfo", id=self.node.id, accepted=self.disk.accepted)
        handshake = None if self.node.flaw == "endless-handshake" else HANDSHAKE_TIMEOUT
        try:
            while True:
                limit = LEADER_TIMEOUT if self.established else handshake
                self.handle(await self.link.receive(limit))
        finally:
            self.link.close()
            for answer in self.reads.values():
                answer(False)

    def handle(self, message: Message) -> None:
        """Act on one message from the leader."""
        match message["type"]:
            case "newepoch":
                self.promise(message["epoch"])
            case "newleader":
                self.adopt(message["epoch"], message["keep"], message["txns"])
            case "uptodate":
                self.node.store.apply_through(self.disk, message["zxid"])
                self.established = True
                say(f"following in epoch {self.disk.current}")
            case "proposal":
                self.disk.append(message["txns"])
                self.link.send("ack", zxid=self.disk.last())
            case "commit":
                self.node.store.apply_through(self.disk, message["zxid"])
            case "ping":
                self.link.send("pong", round=message["round"])
            case "readable":
                self.node.store.apply_through(self.disk, message["zxid"])
                self.reads.pop(message["id"])(True)

    def promise(self, epoch: int) -> None:
        """Promise to follow no earlier epoch, and describe the history."""
        if epoch < self.disk.accepted:
            raise ConnectionAbortedError("the leader's epoch is stale")
        fresh = epoch > self.disk.accepted
        if fresh:
            self.disk.save_epochs(epoch, self.disk.current)
        self.link.send(
            "ackepoch",
            fresh=fresh,
            current=self.disk.current,
            zxid=self.disk.last(),
            ends=self.disk.epoch_ends(),
        )

    def adopt(self, epoch: int, keep: int, txns: list[Txn]) -> None:
        """Take the leader's history, and then the epoch that vouches for it."""
        if self.node.flaw == "epoch-before-history":
            self.disk.save_epochs(epoch, epoch)
        self.disk.truncate(keep)
        self.disk.append(txns)
        if self.disk.current != epoch:
            self.disk.save_epochs(epoch, epoch)
        self.link.send("ackleader", zxid=self.disk.last())

    def confirm(self, answer: Callable[[bool], None]) -> None:
        """Answer yes once this node has all that is committed now, or no on leaving."""
        self.last_read += 1
        self.reads[self.last_read] = answer
        self.link.send("read", id=self.last_read)


class Node:
    """A member of the cluster, which holds elections and serves clients."""

    def __init__(
        self, index: int, addresses: list[str], directory: Path, flaw: str
    ) -> None:
        self.id = index
        self.peers = {i: ip for i, ip in enumerate(addresses, 1) if i != index}
        self.quorum = len(addresses) // 2 + 1
        self.flaw = flaw
        self.disk = Disk(directory, flaw)
        self.store = Store()
        self.leader: Leader | None = None
        self.follower: Follower | None = None
        self.looking = False
        self.standing = False
        self.vote = 0
        self.highest_epoch = 0
        self.abstain_until = 0.0

    async def run(self) -> None:
        """Look for a leader, lead or follow, and look again."""
        await asyncio.start_server(
            self.serve_peer, "0.0.0.0", PEER_PORT, limit=LINE_LIMIT
        )
        await asyncio.start_server(self.serve_client, "0.0.0.0", CLIENT_PORT)
        while True:
            winner = await self.elect()
            if winner == self.id:
                self.leader = Leader(self)
                if await self.leader.run() < SHORT_REIGN_TICKS:
                    self.abstain()
            else:
                with contextlib.suppress(*LINK_ERRORS):
                    self.follower = Follower(self, await Link.dial(self.peers[winner]))
                    await self.follower.run()
                self.follower = None

    def abstain(self) -> None:
        """Stand aside for a while, so that a sick node cannot win every election."""
        self.abstain_until = time.monotonic() + random.uniform(0.8, 1.5)

    def rank(self) -> list[int]:
        """Return what candidates are compared by."""
        return [self.disk.current, self.disk.last(), self.id]

    async def elect(self) -> int:
        """Poll the peers until this node has a quorum of votes or a leader to follow."""
        say(f"looking, with epoch {self.disk.current} and zxid {self.disk.last():#x}")
        views: dict[int, Message] = {}
        polls = [asyncio.create_task(self.poll(peer, views)) for peer in self.peers]
        self.looking = True
        since = time.monotonic()
        try:
            while True:
                await asyncio.sleep(POLL_EVERY)
                if leader := self.leader_among(views):
                    return leader
                vote = self.choose(views)
                now = time.monotonic()
                if vote != self.vote:
                    self.vote, since = vote, now
                if vote == self.id:
                    votes = 1 + sum(view["vote"] == vote for view in views.values())
                    if votes >= self.quorum and now - since >= SETTLE:
                        return vote
                    if now - since > CAMPAIGN_LIMIT:
                        self.abstain()
        finally:
            self.looking = self.standing = False
            self.vote = 0
            views.clear()
            for poll in polls:
                poll.cancel()

    def leader_among(self, views: dict[int, Message]) -> int:
        """Pick an established leader, or else a rising one that this node can support."""
        leaders = [
            (view["established"], view["rank"], peer)
            for peer, view in views.items()
            if view["leading"] and (view["established"] or view["rank"] > self.rank())
        ]
        return max(leaders)[2] if leaders else 0

    def choose(self, views: dict[int, Message]) -> int:
        """Vote for the best node that hears a quorum of looking nodes no better than itself."""
        rank = self.rank()
        behind = sum(view["looking"] and view["rank"] < rank for view in views.values())
        self.standing = (
            behind + 1 >= self.quorum and time.monotonic() >= self.abstain_until
        )
        ranks = [view["rank"] for view in views.values() if view["standing"]]
        if self.standing:
            ranks.append(rank)
        best: list[int] = max(ranks, default=[])
        return best[2] if best >= rank else 0

    async def poll(self, peer: int, views: dict[int, Message]) -> None:
        """Keep a fresh view of one peer, or none if it does not answer."""
        # A time-out can swallow a cancellation that comes with it, so the loop checks too.
        task = asyncio.current_task()
        while task and not task.cancelling():
            with contextlib.suppress(*LINK_ERRORS):
                link = await Link.dial(self.peers[peer])
                with contextlib.closing(link):
                    while not task.cancelling():
                        link.send("poll")
                        views[peer] = view = await link.receive(POLL_TIMEOUT)
                        self.highest_epoch = max(self.highest_epoch, view["accepted"])
                        await asyncio.sleep(POLL_EVERY)
            views.pop(peer, None)
            await asyncio.sleep(POLL_EVERY)

    async def serve_peer(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Answer a peer's polls, or hand its connection to the leader."""
        link = Link(reader, writer)
        with contextlib.suppress(*LINK_ERRORS), contextlib.closing(link):
            while (message := await link.receive(HANDSHAKE_TIMEOUT))["type"] == "poll":
                link.send(
                    "status",
                    looking=self.looking,
                    standing=self.standing,
                    vote=self.vote,
                    leading=self.leader is not None,
                    established=self.leads(),
                    rank=self.rank(),
                    accepted=self.disk.accepted,
                )
            if self.leader:
                await self.leader.serve(link, message)

    def leads(self) -> bool:
        """Say whether this node is an established leader."""
        return self.leader is not None and self.leader.established

    async def serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Answer the HTTP requests of one connection. No request has a body."""
        with contextlib.suppress(*LINK_ERRORS), contextlib.closing(writer):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                status, reply = await self.answer(
                    head.split()[1].decode().split("/")[1:]
                )
                body = json.dumps(reply)
                text = f"HTTP/1.1 {status} Reply\r\nContent-Length: {len(body)}\r\n\r\n{body}"
                writer.write(text.encode())
                await writer.drain()

    async def answer(self, path: list[str]) -> Reply:
        """Carry out one request."""
        match path:
            case ["status"]:
                return 200, {
                    "leads": self.leads(),
                    "epoch": self.disk.current,
                    "serving": self.serving() is not None,
                }
            case ["add", value]:
                return await self.write(SET_KEY, int(value))
            case ["put", key, value]:
                return await self.write(int(key), int(value))
            case ["items"]:
                return await self.read(lambda: self.store.items)
            case ["get", key]:
                return await self.read(lambda: self.store.registers.get(int(key)))
        return 404, {}

    def serving(self) -> Leader | Follower | None:
        """Return this node's role, if it has reached the broadcast phase."""
        role = self.leader or self.follower
        return role if role and role.established else None

    async def write(self, key: int, value: int) -> Reply:
        """Write through the leader. Any other node refuses."""
        leader = self.leader
        if not leader or not leader.established:
            return 409, {"error": "not the leader"}
        if await leader.write(key, value):
            return 200, {"epoch": leader.epoch}
        return 503, {"error": "the outcome is unknown"}

    async def read(self, fetch: Callable[[], object]) -> Reply:
        """Read the local state, once it is known to be current."""
        if role := self.serving():
            current: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            role.confirm(current.set_result)
            if await current:
                return 200, {"value": fetch()}
        return 409, {"error": "no leader"}


def main() -> None:
    """Run one node."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--id", type=int, required=True, help="this node's place, from 1"
    )
    parser.add_argument(
        "--nodes", required=True, help="every node's address, with commas"
    )
    parser.add_argument(
        "--dir", type=Path, required=True, help="where the state is kept"
    )
    parser.add_argument("--flaw", choices=FLAWS, default="none")
    args = parser.parse_args()
    asyncio.run(Node(args.id, args.nodes.split(","), args.dir, args.flaw).run())


if __name__ == "__main__":
    main()

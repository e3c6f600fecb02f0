"""Elect a leader by a quorum lease over UDP.

Every node is both a grantor and a candidate. A grantor lends its support to one
node at a time, for GRANT seconds, and to one node for each epoch. A candidate
first polls whether a majority is free, then asks for grants in a new epoch, and
leads for LEASE seconds from each request that a majority has granted.

A datagram is the text "KIND SENDER EPOCH TOKEN". A client that connects over TCP
receives one line of JSON with the status of the node.

Usage: lease_udp.py INDEX ADDRESS,ADDRESS,... DIRECTORY FLAW
"""

import contextlib
import json
import os
import random
import select
import signal
import socket
import sys
import time

PEER_PORT = 7400
STATUS_PORT = 7401

# All of these times are in seconds. A grant outlasts the lease that rests on it.
LEASE = 0.6
GRANT = 0.66
RENEW_EVERY = 0.1
CAMPAIGN = 0.4
POLL_EVERY = (0.06, 0.16)
BACK_OFF = (0.9, 1.4)

FLAWS = (
    "none",
    "lease-from-reply",
    "no-boot-wait",
    "unsynced-rename",
    "endless-renewal",
    "unchecked-release",
    "cached-clock",
)


def log(text: str) -> None:
    """Print a line, unless the output cannot take it."""
    with contextlib.suppress(OSError):
        os.write(1, f"{text}\n".encode())


class Clock:
    """The monotonic clock of the event loop."""

    def __init__(self, flaw: str) -> None:
        self.flaw = flaw
        self.turn_began = time.monotonic()

    def begin_turn(self) -> None:
        """Note that the event loop has begun another turn."""
        self.turn_began = time.monotonic()

    def now(self) -> float:
        """Return the time in seconds."""
        if self.flaw == "cached-clock":
            return self.turn_began
        return time.monotonic()


class Grantor:
    """The part of a node that lends its support to one holder at a time."""

    def __init__(self, directory: str, clock: Clock, flaw: str) -> None:
        self.directory = directory
        self.path = os.path.join(directory, "vote")
        self.clock = clock
        self.flaw = flaw
        self.epoch = 0
        self.holder = 0
        with contextlib.suppress(FileNotFoundError), open(self.path) as file:
            self.epoch, self.holder = map(int, file.read().split())
        # The previous process may have died before it had synced what was just read.
        self.durable = False
        self.granted_until = 0.0
        # Deadlines are not saved, so any grant of the previous process must run out.
        self.silent_until = clock.now() + GRANT
        if flaw == "no-boot-wait":
            self.silent_until = 0.0

    def is_free(self) -> bool:
        """Say whether no grant can be in force."""
        return self.clock.now() >= max(self.granted_until, self.silent_until)

    def grant(self, holder: int, epoch: int) -> bool:
        """Give or extend a grant if that is safe, and say whether it was."""
        if self.clock.now() < self.silent_until:
            return False
        if holder != self.holder and not self.is_free():
            return False
        if epoch < self.epoch or (epoch == self.epoch and holder != self.holder):
            return False
        if epoch > self.epoch or not self.durable:
            try:
                self.save(holder, epoch)
            except OSError as error:
                log(f"cannot save epoch {epoch}: {error}")
                return False
            self.epoch, self.holder, self.durable = epoch, holder, True
        self.granted_until = self.clock.now() + GRANT
        return True

    def release(self, holder: int, epoch: int) -> None:
        """End a grant early, because its holder has given up that epoch for good."""
        current = (holder, epoch) == (self.holder, self.epoch)
        if current or self.flaw == "unchecked-release":
            self.granted_until = 0.0

    def save(self, holder: int, epoch: int) -> None:
        """Replace the saved vote atomically and durably."""
        with open(self.path + ".new", "w") as file:
            file.write(f"{epoch} {holder}\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(self.path + ".new", self.path)
        if self.flaw == "unsynced-rename":
            return
        directory = os.open(self.directory, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)


class Node:
    """A candidate with its grantor and its sockets."""

    def __init__(
        self, me: int, addresses: list[str], directory: str, flaw: str
    ) -> None:
        self.me = me
        self.peers = {i: ip for i, ip in enumerate(addresses, 1) if i != me}
        self.quorum = len(addresses) // 2 + 1
        self.flaw = flaw
        self.clock = Clock(flaw)
        self.grantor = Grantor(directory, self.clock, flaw)
        self.stopping = False
        self.highest_seen = 0
        self.next_send = self.clock.now() + random.uniform(*POLL_EVERY)

        # These describe the open poll. A token of zero means that there is none.
        self.poll_token = 0
        self.willing: set[int] = set()

        # These describe the epoch that this node seeks or holds, which may be zero.
        self.epoch = 0
        self.campaign_until = 0.0
        self.lease_until = 0.0
        self.last_round = 0
        self.rounds: dict[int, tuple[float, set[int]]] = {}

        self.udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.udp.bind(("0.0.0.0", PEER_PORT))
        self.udp.setblocking(False)
        self.listener = socket.create_server(("0.0.0.0", STATUS_PORT))
        self.listener.setblocking(False)

    def send(self, peer: int, kind: str, epoch: int, token: int) -> None:
        """Send one datagram. A failure counts as a loss on the network."""
        data = f"{kind} {self.me} {epoch} {token}".encode()
        with contextlib.suppress(OSError):
            self.udp.sendto(data, (self.peers[peer], PEER_PORT))

    def broadcast(self, kind: str, epoch: int, token: int) -> None:
        """Send a datagram to every peer."""
        for peer in self.peers:
            self.send(peer, kind, epoch, token)

    def poll(self) -> None:
        """Ask who is free, so that a node that cannot win ties up no grants."""
        self.next_send = self.clock.now() + random.uniform(*POLL_EVERY)
        self.poll_token = 0
        if self.grantor.is_free():
            self.poll_token = random.randrange(1, 2**62)
            self.willing = {self.me}
            self.broadcast("poll", self.grantor.epoch, self.poll_token)

    def campaign(self) -> None:
        """Seek a lease in a new epoch, which is saved before anyone hears of it."""
        self.poll_token = 0
        epoch = max(self.highest_seen, self.grantor.epoch) + 1
        if self.grantor.grant(self.me, epoch):
            log(f"seeking epoch {epoch}")
            self.epoch = epoch
            self.campaign_until = self.clock.now() + CAMPAIGN
            self.request()

    def request(self) -> None:
        """Begin a round of requests, which wins or renews the lease."""
        began = self.clock.now()
        if not self.grantor.grant(self.me, self.epoch):
            self.give_up()
            return
        self.rounds = {n: r for n, r in self.rounds.items() if began < r[0] + LEASE}
        self.last_round += 1
        self.rounds[self.last_round] = (began, {self.me})
        self.next_send = began + RENEW_EVERY
        self.broadcast("request", self.epoch, self.last_round)

    def count_grant(self, peer: int, token: int) -> None:
        """Count a grant, and extend the lease once its round has a majority."""
        began, grantors = self.rounds[token]
        grantors.add(peer)
        if len(grantors) < self.quorum:
            return
        del self.rounds[token]
        if not self.lease_until:
            log(f"won epoch {self.epoch}")
        if self.flaw == "lease-from-reply":
            began = self.clock.now()
        self.lease_until = max(self.lease_until, began + LEASE)

    def give_up(self) -> None:
        """Leave the epoch for good, return its grants, and let others go first."""
        epoch, self.epoch = self.epoch, 0
        self.lease_until = 0.0
        self.rounds.clear()
        log(f"gave up epoch {epoch}")
        self.grantor.release(self.me, epoch)
        self.broadcast("release", epoch, 0)
        self.next_send = self.clock.now() + random.uniform(*BACK_OFF)

    def has_run_out(self) -> bool:
        """Say whether the lease, or the time to win one, is over."""
        if not self.lease_until:
            return self.clock.now() >= self.campaign_until
        if self.flaw == "endless-renewal" and self.highest_seen <= self.epoch:
            return False
        return self.clock.now() >= self.lease_until

    def handle(self, kind: str, peer: int, epoch: int, token: int) -> None:
        """Act on one message."""
        self.highest_seen = max(self.highest_seen, epoch)
        if kind == "poll":
            answer = "free" if self.grantor.is_free() else "busy"
            self.send(peer, answer, self.grantor.epoch, token)
        elif kind == "free" and token == self.poll_token:
            self.willing.add(peer)
            if len(self.willing) >= self.quorum:
                self.campaign()
        elif kind == "request":
            answer = "granted" if self.grantor.grant(peer, epoch) else "denied"
            self.send(peer, answer, self.grantor.epoch, token)
        elif kind == "granted" and epoch == self.epoch and token in self.rounds:
            self.count_grant(peer, token)
        elif kind == "release":
            self.grantor.release(peer, epoch)

    def serve_peers(self) -> None:
        """Handle a batch of the datagrams that are waiting."""
        for _ in range(64):
            try:
                kind, *numbers = self.udp.recv(256).decode().split()
                peer, epoch, token = map(int, numbers)
            except OSError:
                return
            except ValueError:
                continue
            if peer in self.peers:
                self.handle(kind, peer, epoch, token)

    def serve_clients(self) -> None:
        """Tell a batch of the waiting clients whether this node leads."""
        for _ in range(64):
            try:
                client, _address = self.listener.accept()
            except OSError:
                return
            leads = self.epoch > 0 and self.clock.now() < self.lease_until
            epoch = self.epoch if leads else self.grantor.epoch
            line = json.dumps({"leads": leads, "epoch": epoch}) + "\n"
            with contextlib.suppress(OSError), client:
                client.send(line.encode(), socket.MSG_DONTWAIT)

    def stop(self, _signal: int, _frame: object) -> None:
        """Ask the event loop to end."""
        self.stopping = True

    def run(self) -> None:
        """Serve until the node is asked to stop, and then return any lease."""
        while not self.stopping:
            self.clock.begin_turn()
            if self.epoch and self.has_run_out():
                self.give_up()
            if self.clock.now() >= self.next_send:
                if self.epoch:
                    self.request()
                else:
                    self.poll()
            wait = min(max(self.next_send - self.clock.now(), 0.0), RENEW_EVERY)
            ready, _, _ = select.select([self.udp, self.listener], [], [], wait)
            if self.udp in ready:
                self.serve_peers()
            if self.listener in ready:
                self.serve_clients()
        if self.epoch:
            self.give_up()


def main() -> None:
    """Run the node that the command line describes."""
    index, addresses, directory, flaw = sys.argv[1:]
    if flaw not in FLAWS:
        sys.exit(f"unknown flaw: {flaw}")
    node = Node(int(index), addresses.split(","), directory, flaw)
    signal.signal(signal.SIGTERM, node.stop)
    node.run()


if __name__ == "__main__":
    main()

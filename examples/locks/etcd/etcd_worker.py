"""Runs numbered jobs, one at a time, under a lock that is a leased key in etcd.

Usage: etcd_worker.py HOST,HOST,... fenced|broken
"""

import itertools
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import etcd3
import grpc

LEASE_S = 1
DEADLINE_S = 0.4
ERRORS = (etcd3.exceptions.Etcd3Exception, grpc.RpcError, TimeoutError)
THREADS = ThreadPoolExecutor()


def call(request: Callable[..., Any], *arguments: object) -> Any:
    """Bounds a request. gRPC's own deadlines stall when the wall clock steps back."""
    return THREADS.submit(request, *arguments).result(DEADLINE_S)


def prepare(job: int) -> None:
    """Stands for the slow part of a job. It may run twice, so it has no effect."""
    print(f"job {job} start")
    time.sleep(0.2)


def work(store: etcd3.Etcd3Client, is_fenced: bool) -> None:
    op = store.transactions
    while call(store.get, "lock")[0] is not None:
        time.sleep(0.1)
    lease = call(store.lease, LEASE_S)
    take = [op.put("lock", socket.gethostname(), lease), op.get("lock")]
    has_won, replies = call(store.transaction, [op.create("lock") == 0], take, [])
    if not has_won:
        return
    [(_, lock)] = replies[1]
    # The fencing token is the revision at which this worker created the key.
    # The broken variant writes without it, even if the lease has expired.
    fence = [op.create("lock") == lock.create_revision] if is_fenced else []
    time.sleep(DEADLINE_S)  # the last holder may still be waiting for a reply
    while call(lease.refresh)[0].TTL > 0:
        job = int(call(store.get, "last-job")[0] or 0) + 1
        prepare(job)
        effect = [op.put("last-job", str(job))]
        try:
            has_committed, _ = call(store.transaction, fence, effect, [])
        except ERRORS:
            # It may have been committed. The next holder reads whether it was.
            print(f"job {job} unconfirmed")
            raise
        if not has_committed:
            print(f"job {job} fenced")
            return
        print(f"job {job} done")


is_fenced = {"fenced": True, "broken": False}[sys.argv[2]]
# This client talks to one member, so each attempt tries the next.
for host in itertools.cycle(sys.argv[1].split(",")):
    try:
        with etcd3.client(host) as client:  # closing it cancels what still hangs
            work(client, is_fenced)
    except ERRORS as error:
        print(f"starting over after {type(error).__name__} from {host}")
    time.sleep(0.1)

"""Runs numbered jobs, one at a time, under kazoo's Lock.

Usage: zookeeper_worker.py HOSTS fenced|broken
"""

import sys
import time

from kazoo.client import KazooClient
from kazoo.exceptions import KazooException
from kazoo.handlers.threading import KazooTimeoutError

SESSION_S = 1.0
DEADLINE_S = 0.4  # shorter than a session, so a commit's reply cannot outlive the lock
RETRY = {"max_tries": -1, "max_delay": 0.2}  # the default backs off up to a minute
ERRORS = (KazooException, KazooTimeoutError)


def prepare(job: int) -> None:
    """Stands for the slow part of a job. It may run twice, so it has no effect."""
    print(f"job {job} start")
    time.sleep(0.2)


def fenced(store: KazooClient) -> None:
    lock = store.Lock("/lock")
    if not lock.acquire():
        return
    while True:
        last, _ = store.get_async("/last-job").get(timeout=DEADLINE_S)
        job = int(last or 0) + 1
        prepare(job)
        # The lock's node vanishes with its session, and then the transaction fails.
        commit = store.transaction()
        commit.check(f"/lock/{lock.node}", version=0)
        commit.set_data("/last-job", b"%d" % job)
        try:
            results = commit.commit_async().get(timeout=DEADLINE_S)
        except ERRORS:
            # It may have been committed. The next holder reads whether it was.
            print(f"job {job} unconfirmed")
            raise
        if any(isinstance(result, Exception) for result in results):
            print(f"job {job} fenced")
            return
        print(f"job {job} done")


def broken(store: KazooClient) -> None:
    with store.Lock("/lock"):
        while True:
            last, _ = store.retry(store.get, "/last-job")
            job = int(last or 0) + 1
            prepare(job)
            # The bug: if the session has expired, kazoo opens another, with no lock.
            store.retry(store.set, "/last-job", b"%d" % job)
            print(f"job {job} done")


work = {"fenced": fenced, "broken": broken}[sys.argv[2]]
while True:
    client = KazooClient(
        sys.argv[1], timeout=SESSION_S, connection_retry=RETRY, command_retry=RETRY
    )
    try:
        client.start()
        work(client)
    except ERRORS as error:
        print(f"starting over after {error!r}")
    finally:
        client.stop()  # this ends the session, which frees the lock
        client.close()

"""Runs numbered jobs, one at a time, under a PostgreSQL advisory lock.

Usage: postgres_worker.py URL fenced|broken
"""

import signal
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg
from psycopg.rows import TupleRow

DEADLINE_S = 0.4
# The server ends a silent session, and so frees the lock of a frozen or cut-off holder.
LEASE = "-c idle_session_timeout=1s"

TRY_LOCK = "select pg_try_advisory_lock(42)"
NEXT_JOB = "select coalesce(max(job), 0) + 1 from finished"
COMMIT = "insert into finished values (%s)"


def expire(*_: object) -> None:
    raise psycopg.OperationalError("no reply within the deadline")


@contextmanager
def deadline() -> Iterator[None]:
    """Bounds a call, which statement_timeout cannot do if the server is unreachable."""
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, DEADLINE_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def ask(session: psycopg.Connection[TupleRow], query: str) -> int:
    with deadline():
        return int(session.execute(query).fetchall()[0][0])


def prepare(job: int) -> None:
    """Stands for the slow part of a job. It may run twice, so it has no effect."""
    print(f"job {job} start")
    time.sleep(0.2)


def fenced(url: str) -> None:
    with deadline():
        session = psycopg.connect(url, autocommit=True, options=LEASE)
    with closing(session):
        while not ask(session, TRY_LOCK):
            time.sleep(0.1)
        time.sleep(DEADLINE_S)  # the last holder may still be waiting for a reply
        while True:
            job = ask(session, NEXT_JOB)
            prepare(job)
            try:
                # The session is the fence: it cannot commit once it has lost the lock.
                with deadline():
                    session.execute(COMMIT, [job])
            except psycopg.Error:
                # It may have been committed. The next holder reads whether it was.
                print(f"job {job} unconfirmed")
                raise
            print(f"job {job} done")


def broken(url: str) -> None:
    with psycopg.connect(url, autocommit=True) as lock_session:
        lock_session.execute("select pg_advisory_lock(42)")
        while True:
            job = None
            try:
                # The bug: this connection works whether or not the lock's is alive.
                with psycopg.connect(url, autocommit=True) as session:
                    job = session.execute(NEXT_JOB).fetchall()[0][0]
                    prepare(job)
                    session.execute(COMMIT, [job])
                    print(f"job {job} done")
            except psycopg.Error as error:
                print(f"job {job} unconfirmed" if job else repr(error))
                time.sleep(0.1)


work = {"fenced": fenced, "broken": broken}[sys.argv[2]]
while True:
    try:
        work(sys.argv[1])
    except psycopg.Error as error:
        print(f"starting over after {error!r}")
    time.sleep(0.1)

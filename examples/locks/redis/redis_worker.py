"""Runs numbered jobs, one at a time, under redis-py's Lock.

Usage: redis_worker.py URL fenced|broken
"""

import sys
import time
import uuid

import redis

LEASE_S = 1.0
DEADLINE_S = 0.4  # shorter than the lease, so a commit's reply cannot outlive the lock

# The check and the effect are one atomic step, which also renews the lease.
COMMIT = """
if redis.call('get', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call('set', KEYS[2], ARGV[2])
return redis.call('pexpire', KEYS[1], ARGV[3])
"""


def prepare(job: int) -> None:
    """Stands for the slow part of a job. It may run twice, so it has no effect."""
    print(f"job {job} start")
    time.sleep(0.2)


def fenced(url: str) -> None:
    with redis.Redis.from_url(
        url, socket_timeout=DEADLINE_S, socket_connect_timeout=DEADLINE_S
    ) as store:
        token = uuid.uuid4().hex
        store.lock("lock", timeout=LEASE_S).acquire(token=token)
        commit = store.register_script(COMMIT)
        while True:
            job = int(store.get("last-job") or 0) + 1
            prepare(job)
            try:
                if not commit(["lock", "last-job"], [token, job, int(LEASE_S * 1000)]):
                    print(f"job {job} fenced")
                    return
            except redis.RedisError:
                # It may have been committed. The next holder reads whether it was.
                print(f"job {job} unconfirmed")
                raise
            print(f"job {job} done")


def broken(url: str) -> None:
    store = redis.Redis.from_url(url)
    with store.lock("lock", timeout=LEASE_S) as lock:
        while True:
            job = int(store.get("last-job") or 0) + 1
            prepare(job)
            try:
                store.set("last-job", job)  # the bug: the lock may have expired by now
            except redis.RedisError:
                print(f"job {job} unconfirmed")
                raise
            print(f"job {job} done")
            lock.reacquire()


work = {"fenced": fenced, "broken": broken}[sys.argv[2]]
while True:
    try:
        work(sys.argv[1])
    except redis.RedisError as error:
        print(f"starting over after {error!r}")
    time.sleep(0.1)

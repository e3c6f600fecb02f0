"""A worker that takes a lock in Redis, and works for as long as it believes it has it.

Usage: worker.py NAME REDIS_HOST WITNESS_URL
"""

import json
import socket
import sys
import time
import urllib.request
from contextlib import suppress

LEASE_S = 0.5

# Takes the lock and returns the next fencing token, or 0 if another worker holds it.
ACQUIRE = """if redis.call('set', 'lock', ARGV[1], 'nx', 'px', ARGV[2])
then return redis.call('incr', 'token') else return 0 end"""
RENEW = """if redis.call('get', 'lock') == ARGV[1]
then return redis.call('pexpire', 'lock', ARGV[2]) else return 0 end"""

name, store, witness = sys.argv[1:]


def run(script: str) -> int:
    """Returns the script's result, or 0 if there is none in time."""
    words = ["EVAL", script, "0", name, str(int(LEASE_S * 1000))]
    command = f"*{len(words)}\r\n" + "".join(f"${len(w)}\r\n{w}\r\n" for w in words)
    try:
        with socket.create_connection((store, 6379), timeout=LEASE_S / 3) as link:
            link.sendall(command.encode())
            return int(link.makefile().readline()[1:])
    except (OSError, ValueError):
        return 0


def work(token: int) -> None:
    time.sleep(LEASE_S / 10)  # stands for whatever takes time between check and use
    with suppress(OSError):
        body = json.dumps({"token": token}).encode()
        urllib.request.urlopen(witness, body, timeout=LEASE_S / 3).close()


while True:
    if token := run(ACQUIRE):
        print(f"became leader with token {token}")
        while run(RENEW):
            work(token)
        print("stepped down")
    time.sleep(LEASE_S / 10)

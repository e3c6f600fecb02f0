"""A dethrone driver for NATS: it publishes `args.payload` to `args.subject`, and
answers with the status and the JSON of the reply.

Each client has a connection of its own, to one node. Nothing is ever sent twice.
With an address and a subject as arguments, it makes that one request as an operator.
"""

from __future__ import annotations

import asyncio
import json
import sys
from typing import Any

PORT = 4222
Json = dict[str, Any]


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self.reader, self.writer = reader, writer
        self.requests = 0

    @classmethod
    async def open(cls, ip: str) -> Connection:
        self = cls(*await asyncio.open_connection(ip, PORT))
        await self.reader.readuntil(b"\r\n")  # INFO
        options = json.dumps({"verbose": False, "headers": True, "no_responders": True})
        self.writer.write(f"CONNECT {options}\r\n".encode())
        return self

    async def request(self, client: int, subject: str, payload: str) -> Json:
        self.requests += 1
        inbox, number = f"inbox.{client}.{self.requests}", self.requests
        self.writer.write(
            f"SUB {inbox} {number}\r\nUNSUB {number} 1\r\n"
            f"PUB {subject} {inbox} {len(payload.encode())}\r\n{payload}\r\n".encode()
        )
        while True:
            words = (await self.reader.readuntil(b"\r\n")).decode().split()
            if words[0] == "PING":
                self.writer.write(b"PONG\r\n")
            elif words[0] == "MSG":
                body = await self.reader.readexactly(int(words[-1]) + 2)
                return {"status": 200, "reply": json.loads(body)}
            elif words[0] == "HMSG":  # its headers begin as in "NATS/1.0 503"
                headers = await self.reader.readexactly(int(words[-1]) + 2)
                return {"status": int(headers.split()[1])}


connections: dict[int, Connection] = {}


async def answer(request: Json) -> None:
    client, sent = request["client"], False
    connection = connections.pop(client, None)
    try:
        async with asyncio.timeout(request["timeout_ms"] / 1000):
            if not connection or connection.reader.at_eof():
                connection = await Connection.open(request["node"]["ip"])
            sent = True
            outcome = await connection.request(client, **request["args"])
        connections[client] = connection
    except (OSError, EOFError) as error:
        outcome = {"error": str(error) or "no reply in time", "sent": sent}
        if connection:
            connection.writer.close()
    print(json.dumps({"id": request["id"], **outcome}), flush=True)


async def main() -> None:
    async with asyncio.TaskGroup() as tasks:
        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            if request["f"] != "close":
                tasks.create_task(answer(request))
            elif connection := connections.pop(request["client"], None):
                connection.writer.close()


async def operate(ip: str, subject: str) -> None:
    outcome = await (await Connection.open(ip)).request(0, subject, "")
    if not outcome.get("reply", {}).get("success"):
        sys.exit(json.dumps(outcome))


if __name__ == "__main__":
    asyncio.run(operate(*sys.argv[1:]) if sys.argv[1:] else main())

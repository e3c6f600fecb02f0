"""A running cluster, to which a test sends the steps of a plan."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .program import find_program


class DethroneError(Exception):
    """dethrone refused a request, a wait reached its limit, or the run did not pass."""


@dataclass(frozen=True)
class Node:
    name: str
    pool: str
    ip: str


@dataclass(frozen=True)
class Result:
    verdict: str
    """One of "passed", "violated" and "inconclusive"."""
    report: Path
    """The page that explains the verdict."""
    summary: str = field(repr=False)
    """What `dethrone run` would have printed."""
    details: dict[str, Any] = field(repr=False)
    """The contents of result.json."""


class Cluster:
    """Starts a workload, and returns once it has a leader.

    `flags` are those of `dethrone serve`. The program is the one that the variable
    DETHRONE names, or else `dethrone` on the path. A step returns the nodes that it
    hit, and its options are those of a plan, with `_` in place of `-`.
    """

    def __init__(self, workload: str | os.PathLike[str], *flags: str) -> None:
        program = find_program()
        self._result: Result | None = None
        self._was_finished = False
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [program, "serve", *flags, "--", os.fspath(workload)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
            )
        except OSError as error:
            self._errors.close()
            advice = "put it on PATH, or name it in the variable DETHRONE"
            raise DethroneError(f"cannot start {program}: {error}; {advice}") from error
        self.nodes = [Node(**node) for node in self._receive()["nodes"]]

    def __enter__(self) -> Cluster:  # noqa: PYI034
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:
            self.require_pass()
        self.close()

    def require_pass(self) -> None:
        """Finishes the run and raises unless it passes, if `finish` was not called."""
        if not self._was_finished and (result := self.finish()).verdict != "passed":
            raise DethroneError(f"{result.summary}See {result.report}")

    def close(self) -> None:
        """Finishes the run if it still goes on, whatever its verdict."""
        if self.is_running:
            self.finish()

    @property
    def is_running(self) -> bool:
        return not self._errors.closed

    def step(self, **keys: object) -> list[str]:
        """Plays any step of a plan, as in `step(step_clock="leader", by="1h")`."""
        given = {k.replace("_", "-"): v for k, v in keys.items() if v is not None}
        return list(self._ask(given)["nodes"])

    def pause(self, targets: str | Sequence[str], **options: object) -> list[str]:
        return self.step(pause=targets, **options)

    def resume(self, targets: str | Sequence[str], **options: object) -> list[str]:
        return self.step(resume=targets, **options)

    def crash(self, targets: str | Sequence[str], **options: object) -> list[str]:
        return self.step(crash=targets, **options)

    def restart(self, targets: str | Sequence[str], **options: object) -> list[str]:
        return self.step(restart=targets, **options)

    def isolate(self, targets: str | Sequence[str], **options: object) -> list[str]:
        return self.step(isolate=targets, **options)

    def heal(self, scope: str = "all") -> None:
        self.step(heal=scope)

    def wait(self, event: str, **options: object) -> str:
        """Waits as the step `await` does. Returns the node at which it happened."""
        return self.step(**{"await": event}, **options)[0]

    def leader(self) -> str:
        """Waits until a node claims to lead, and returns its name."""
        return self.wait("leader")

    def expect(self, expression: str, name: str, within: str | None = None) -> None:
        """Waits for an expression over the replies, as the property `expect:NAME`."""
        self.step(expect=expression, name=name, within=within)

    def address(self, node: str, port: int) -> tuple[str, int]:
        """Returns a host and a port on this machine that lead to a node's TCP port."""
        host, local = self._ask({"connect": node, "port": port})["address"].split(":")
        return host, int(local)

    def finish(self) -> Result:
        """Heals the cluster, checks its history, writes the reports and removes it."""
        if self._result is None:
            self._ask({"finish": True})
        assert self._result is not None
        self._was_finished = True
        return self._result

    def _ask(self, request: dict[str, object]) -> dict[str, Any]:
        if not self.is_running:
            raise DethroneError("the run is over; start another cluster")
        assert self._process.stdin is not None
        line = json.dumps(request).encode() + b"\n"
        # If the run has broken, its last line says why.
        with suppress(BrokenPipeError):
            self._process.stdin.write(line)
            self._process.stdin.flush()
        response = self._receive()
        if "verdict" in response and "finish" not in request:
            raise DethroneError(f"the run ended early:\n{response['summary']}")
        return response

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        try:
            line = self._process.stdout.readline()
        except BaseException:
            # The answer would be taken for that of the next request.
            self._process.terminate()
            self._close()
            raise
        if not line:
            raise DethroneError(self._close() or "dethrone ended without an answer")
        response: dict[str, Any] = json.loads(line)
        if "verdict" in response:
            self._close()
            report = Path(response["report"]).absolute()
            verdict, summary = response["verdict"], response["summary"]
            self._result = Result(verdict, report, summary, response["result"])
            if not hasattr(self, "nodes"):
                raise DethroneError(response["error"] or summary)
        if not response["ok"]:
            raise DethroneError(response["error"])
        return response

    def _close(self) -> str:
        """Waits for the program to end, and returns its standard error."""
        self._process.communicate()
        with self._errors as errors:
            errors.seek(0)
            return errors.read().decode(errors="replace").strip()

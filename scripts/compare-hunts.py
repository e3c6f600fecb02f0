#!/usr/bin/env python3
"""Measures how fast two builds hunt and shrink, taking turns, and prints the table of docs/evidence/performance.md.

Each measurement is added to a log as it ends, so a second call goes on where the first was stopped. What the
hunts keep is in directories beside the log.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = {**os.environ, "PATH": f"{ROOT}/target/tools/bin:{os.environ['PATH']}"}

# The first figure is the one whose ratio is reported.
Figures = dict[str, float]


def dethrone(binary: Path, directory: Path, *arguments: str) -> str:
    """Runs a command that may give any verdict, and returns its output."""
    ran = subprocess.run(
        [binary, *arguments],
        cwd=directory,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        check=False,
    )
    if ran.returncode not in (0, 1, 3):
        sys.exit(f"{binary} {arguments} exited with {ran.returncode}:\n{ran.stderr}")
    return ran.stdout


def hunt(workload: str, binary: Path, directory: Path, flags: list[str]) -> Figures:
    """A find must not end the hunt, since ZooKeeper has real bugs."""
    arguments = ["hunt", workload, "--json", "--keep-going", "--no-shrink", *flags]
    covered = json.loads(dethrone(binary, directory, *arguments))["covered"]
    return {
        "failovers a minute": covered["failovers"] / (covered["time_ns"] / 60e9),
        "built-in rounds": covered["ready_made"],
        "generated plans": covered["generated"],
        "states": covered["states"],
    }


def hunt_long_lease(binary: Path, directory: Path, flags: list[str]) -> Figures:
    """Hunts in kubernetes-lease with the default times of client-go."""
    text = (ROOT / "workloads/kubernetes-lease.toml").read_text()
    for short, default in [
        ('failover = "3s"', 'failover = "15s"'),
        ("lease-duration=3s", "lease-duration=15s"),
        ("renew-deadline=2s", "renew-deadline=10s"),
        ("retry-period=500ms", "retry-period=2s"),
    ]:
        assert short in text, short
        text = text.replace(short, default)
    (directory / "long-lease.toml").write_text(text)
    return hunt("long-lease.toml", binary, directory, flags)


def controller(binary: Path, directory: Path, _: list[str]) -> Figures:
    """A run has from 8 to 30 failovers, depending on its seed, so several are added up."""
    runs = [controller_of_run(binary, directory, seed) for seed in range(1, 5)]
    seconds, failovers = (sum(column) for column in zip(*runs, strict=True))
    return {"ms a failover": 1000 * seconds / failovers, "failovers": failovers}


def controller_of_run(binary: Path, directory: Path, seed: int) -> tuple[float, int]:
    """The processor time of the launcher's only child, and the number of failovers."""
    command = [str(binary), "run", "raft", "--json", "--seed", str(seed)]
    ticks = 0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, cwd=directory, stdout=output, stderr=subprocess.DEVNULL
        ) as run:
            while run.poll() is None:
                try:
                    children = Path(f"/proc/{run.pid}/task/{run.pid}/children")
                    stat = Path(f"/proc/{children.read_text().split()[0]}/stat")
                    fields = stat.read_text().rpartition(")")[2].split()
                    ticks = int(fields[11]) + int(fields[12])
                except (OSError, IndexError):
                    pass
                time.sleep(0.05)
        output.seek(0)
        failovers = json.load(output)["measures"]["failovers"]
    return ticks / os.sysconf("SC_CLK_TCK"), failovers


def shrink(binary: Path, directory: Path, _: list[str]) -> Figures:
    plan = str(ROOT / "benches/twenty-steps.toml")
    flags = ["--variant", "forgets-term", "--nemesis", plan, "--duration", "0s"]
    dethrone(binary, directory, "run", "raft", *flags)
    began = time.monotonic()
    shrunk = json.loads(
        dethrone(binary, directory, "shrink", "results/latest", "--json")
    )
    return {
        "seconds": time.monotonic() - began,
        "steps": len(shrunk["steps"]),
        "of 10 runs show it": shrunk["rate"]["shown"],
    }


# Each with how many times it is measured. The table has the medians.
WORK: dict[str, tuple[Callable[[Path, Path, list[str]], Figures], int]] = {
    "controller": (controller, 1),
    "shrink": (shrink, 3),
    "etcd": (partial(hunt, "etcd"), 1),
    "zookeeper": (partial(hunt, "zookeeper"), 1),
    "python": (partial(hunt, str(ROOT / "tests/fixtures/python/workload.toml")), 1),
    "long-lease": (hunt_long_lease, 1),
}


def medians(samples: list[Figures]) -> Figures:
    return {name: statistics.median(it[name] for it in samples) for name in samples[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help="a release build to compare with")
    parser.add_argument("new", type=Path, help="a release build")
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--budget", help="of each hunt (default: the hunt's own)")
    parser.add_argument("--log", type=Path, default=ROOT / "results/compare.json")
    arguments = parser.parse_args()
    flags = ["--budget", arguments.budget] if arguments.budget else []
    log: dict[str, list[Figures]] = (
        json.loads(arguments.log.read_text()) if arguments.log.exists() else {}
    )
    arguments.log.parent.mkdir(parents=True, exist_ok=True)

    print("| Work | Old | New | Ratio |\n|---|---|---|---|")
    for name in arguments.work:
        measure, times = WORK[name]
        for turn in range(times):
            for build in ("old", "new"):
                samples = log.setdefault(f"{name} {build}", [])
                if len(samples) <= turn:
                    binary = getattr(arguments, build).resolve()
                    home = arguments.log.parent.resolve()
                    directory = tempfile.mkdtemp(prefix=f"{name}-{build}-", dir=home)
                    samples.append(measure(binary, Path(directory), flags))
                    arguments.log.write_text(json.dumps(log))
        old, new = (medians(log[f"{name} {build}"]) for build in ("old", "new"))
        cells = [
            ", ".join(f"{round(value, 1):g} {unit}" for unit, value in it.items())
            for it in (old, new)
        ]
        first = next(iter(old))
        ratio = f"{new[first] / old[first]:.2f}" if old[first] else ""
        print(f"| {name} | {cells[0]} | {cells[1]} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()

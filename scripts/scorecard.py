#!/usr/bin/env python3
"""Hunts in every flawed and every correct system, and prints the tables of docs/scorecard.md.

Each hunt is added to a log as it ends, so a second call goes on where the first was stopped.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tomllib
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Most of these systems do not promise what they break, so the hunt is told which property to look at, but not how.
BUGS = [
    "pysyncobj --expect one-leader-per-epoch",
    "redis-cluster --expect no-stale-writes",
    "etcd --expect stable-leader",
    "etcd --variant serializable --expect linearizable",
    "etcd-election --variant unguarded --expect no-stale-writes",
    "etcd-election --tolerate clock-jump --expect elects-within",
    "redis-sentinel --expect no-lost-writes",
    "patroni --expect no-lost-writes",
    "keepalived --expect one-leader-at-a-time",
    "kubernetes-lease --expect one-leader-at-a-time",
    "nats --expect no-lost-writes",
]

# With the failovers that each must survive.
CORRECT = {
    "raft": 3500,
    "paxos": 3000,
    "viewstamped": 3000,
    "lease": 1000,
    "shared-log": 1000,
    "bully": 400,
    "next-in-line": 400,
    "candidate-ordinary": 400,
    "invitation": 400,
    "ring": 400,
    "etcd": 1500,
    "zookeeper": 1000,
    "openraft": 100,
}


@dataclass
class Hunt:
    """One line of the log."""

    subject: str
    search: str
    seed: int
    budget: int
    code: int
    found_after: float | None
    seconds: float
    failovers: int
    broken: int
    # For each built-in round, how often it was played, for how many of the cluster's seconds, and how often it found something.
    rounds: dict[str, tuple[int, float, int]] = field(default_factory=dict)


def flaws() -> list[str]:
    """Every variant of a built-in workload that plants one."""
    return [
        f"{file.stem} --variant {name}"
        for file in sorted((ROOT / "workloads").glob("*.toml"))
        for name, variant in tomllib.loads(file.read_text()).get("variant", {}).items()
        if "flaw" in variant.get("params", {})
    ]


class Log:
    """The hunts so far, and the way to add one."""

    def __init__(self, binary: Path, directory: Path) -> None:
        self.binary, self.directory, self.file = (
            binary,
            directory,
            directory / "hunts.jsonl",
        )
        directory.mkdir(parents=True, exist_ok=True)
        lines = self.file.read_text().splitlines() if self.file.exists() else []
        self.hunts = [Hunt(**json.loads(line)) for line in lines]

    def of(self, subject: str, search: str = "guided") -> list[Hunt]:
        return [
            hunt
            for hunt in self.hunts
            if (hunt.subject, hunt.search) == (subject, search)
        ]

    def failovers(self, subject: str) -> int:
        return sum(hunt.failovers for hunt in self.of(subject))

    def add(self, subject: str, search: str, budget: int, *flags: str) -> Hunt:
        seed = len(self.of(subject, search)) + 1
        command = [
            str(self.binary),
            "hunt",
            *subject.split(),
            "--no-shrink",
            "--json",
            *flags,
        ]
        strategy = "random" if search == "random" else "guided"
        command += ["--search", strategy, "--seed", str(seed), "--budget", f"{budget}s"]
        tools = f"{ROOT}/target/tools/bin:{os.environ['PATH']}"
        ran = subprocess.run(
            [*command, "--results", str(self.directory)],
            capture_output=True,
            text=True,
            env={**os.environ, "PATH": tools},
            check=False,
        )
        if ran.returncode not in (0, 1, 3):
            sys.exit(f"{' '.join(command)} exited with {ran.returncode}:\n{ran.stderr}")
        result = json.loads(ran.stdout)
        covered = result["covered"]
        found_after = min(
            (find["after_ns"] / 1e9 for find in result["finds"]), default=None
        )
        figures = (covered["time_ns"] / 1e9, covered["failovers"], covered["broken"])
        hunt = Hunt(
            subject, search, seed, budget, ran.returncode, found_after, *figures
        )
        for name, plays in covered.get("rounds", {}).items():
            finds = sum(find.get("rounds", {}).get(name, 0) for find in result["finds"])
            hunt.rounds[name] = (plays["count"], plays["time_ns"] / 1e9, finds)
        self.hunts.append(hunt)
        with self.file.open("a") as file:
            print(json.dumps(asdict(hunt)), file=file)
        print(replace(hunt, rounds={}), file=sys.stderr)
        return hunt


def times(hunts: list[Hunt], limit: float = math.inf) -> list[float]:
    """How long each took to find something. One that did not within the limit took for ever."""
    found = (hunt.found_after for hunt in hunts)
    return [time if time is not None and time <= limit else math.inf for time in found]


def score(seconds: list[float]) -> str:
    """Two cells: how many found it, and their median with the misses counted."""
    if not seconds:
        return "not run |"
    median = statistics.median(seconds)
    found = sum(map(math.isfinite, seconds))
    return f"{found} of {len(seconds)} | {f'{median:.1f} s' if math.isfinite(median) else 'a miss'}"


def ranked_rounds(log: Log) -> list[str]:
    """Takes again and again the round that finds the most a second, of the bugs that the earlier ones would miss."""
    chances: dict[str, dict[str, float]] = defaultdict(dict)
    lengths: dict[str, list[float]] = defaultdict(list)
    for subject in flaws() + BUGS:
        totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
        for hunt in log.of(subject, "order"):
            for name, row in hunt.rounds.items():
                totals[name] = [a + b for a, b in zip(totals[name], row, strict=True)]
        # Systems differ in their time scale, so a round's length is taken relative to the system's mean.
        each = {name: seconds / plays for name, (plays, seconds, _) in totals.items()}
        for name, (plays, _, finds) in totals.items():
            lengths[name].append(each[name] / statistics.mean(each.values()))
            if finds:
                # One find in one play is no certainty.
                chances[name][subject] = finds / (plays + 1)
    unfound: dict[str, float] = defaultdict(lambda: 1)

    def value(name: str) -> float:
        finds = sum(unfound[bug] * chance for bug, chance in chances[name].items())
        return finds / statistics.mean(lengths[name])

    order: list[str] = []
    while chances:
        order.append(max(sorted(chances), key=value))
        for bug, chance in chances.pop(order[-1]).items():
            unfound[bug] *= 1 - chance
    return order


def print_tables(log: Log) -> None:
    print(
        "| Flaw | Found | Median | Slowest find | Random: found | Median |\n|---|---|---|---|---|---|"
    )
    for flaw in flaws():
        guided, random = times(log.of(flaw)), times(log.of(flaw, "random"))
        slowest = max(filter(math.isfinite, guided), default=None)
        print(
            f"| `{flaw}` | {score(guided)} | {f'{slowest:.0f} s' if slowest else ''} | {score(random)} |"
        )

    randoms = [hunt for flaw in flaws() for hunt in log.of(flaw, "random")]
    if randoms:
        limit, pairs = (
            min(hunt.budget for hunt in randoms),
            {(hunt.subject, hunt.seed) for hunt in randoms},
        )
        twins = [
            hunt
            for hunt in log.hunts
            if hunt.search == "guided" and (hunt.subject, hunt.seed) in pairs
        ]
        print(f"\n| Search | Found within {limit} s | Median |\n|---|---|---|")
        print(
            f"| guided | {score(times(twins, limit))} |\n| random | {score(times(randoms, limit))} |"
        )

    print("\n| Real bug | Found | Median |\n|---|---|---|")
    for bug in BUGS:
        print(f"| `{bug}` | {score(times(log.of(bug)))} |")

    print("\n| Correct system | Failovers | Hunts that accused it | Broken runs |")
    print("|---|---|---|---|")
    for system in CORRECT:
        hunts, failovers = log.of(system), log.failovers(system)
        alarms = sum(hunt.code == 1 for hunt in hunts)
        broken = sum(hunt.broken for hunt in hunts)
        print(f"| `{system}` | {failovers:,} | {alarms} of {len(hunts)} | {broken} |")


def main() -> None:
    parts = ["flaws", "random", "bugs", "correct"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="*",
        choices=[*parts, "order"],
        default=parts,
        help="with none, only print; `order` rewrites the order of a hunt's rounds",
    )
    parser.add_argument(
        "--match", default="", help="only the systems whose arguments hold this text"
    )
    parser.add_argument(
        "--hunts", type=int, default=10, help="for each flaw and bug (default: 10)"
    )
    parser.add_argument(
        "--budget", type=int, default=300, help="of each, in seconds (default: 300)"
    )
    parser.add_argument("--binary", type=Path, help="default: a release build")
    parser.add_argument("--results", type=Path, default=ROOT / "results/scorecard")
    arguments = parser.parse_args()
    if arguments.binary is None and arguments.parts:
        subprocess.run(
            ["cargo", "build", "--locked", "--release"], cwd=ROOT, check=True
        )
    log = Log(arguments.binary or ROOT / "target/release/dethrone", arguments.results)

    quarry = {
        "flaws": (flaws(), "guided"),
        "random": (flaws(), "random"),
        "bugs": (BUGS, "guided"),
    }
    # By turns, so that both searches meet the same machine, and a stopped run has some of everything.
    for turn in range(arguments.hunts):
        for subjects, search in (
            quarry[part] for part in arguments.parts if part in quarry
        ):
            for subject in subjects:
                if arguments.match in subject and len(log.of(subject, search)) <= turn:
                    log.add(subject, search, arguments.budget)
    if "order" in arguments.parts:
        for subject in flaws() + BUGS:
            if arguments.match in subject and not log.of(subject, "order"):
                log.add(subject, "order", arguments.budget, "--keep-going")
        lines = "".join(f"{name}\n" for name in ranked_rounds(log))
        (ROOT / "src/hunt/round_order.txt").write_text(lines)
    wanted = {
        system: count for system, count in CORRECT.items() if arguments.match in system
    }
    while "correct" in arguments.parts and (
        lacking := [
            system for system, count in wanted.items() if log.failovers(system) < count
        ]
    ):
        system = min(lacking, key=lambda system: log.failovers(system) / wanted[system])
        if log.add(system, "guided", arguments.budget, "--keep-going").failovers == 0:
            del wanted[system]
    print_tables(log)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Hunts in every flawed and every correct system, and prints the tables of docs/evidence/scorecard.md.

Each hunt is added to a log as it ends, so a second call goes on where the first was stopped.
"""

import argparse
import itertools
import json
import math
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from scorecard_subjects import (
    BUGS,
    ROOT,
    correct,
    flaws,
    has_whole_fix,
    historical,
    historical_symptom,
    in_first_format,
    install_historical,
    unseen_flaws,
)

# The search of this commit is the one to beat.
BASELINE = "623b51f"

# A historical bug gets this many times the budget of a flaw.
HISTORICAL_FACTOR = 4

# How often the plan of a historical find is played on the fixed version.
FIXED_RUNS = 3

# How long a historical find is shrunk before that.
SHRINK_SECONDS = 150

# The flags of `dethrone run` that say how a plan is played.
PLAN_FLAGS = ("--nemesis", "--duration", "--nodes", "--speed")


@dataclass
class Hunt:
    """One line of the log."""

    subject: str
    search: str
    seed: int
    budget: int
    code: int
    found_after: float | None = None
    seconds: float = 0
    failovers: int = 0
    broken: int = 0
    # For each built-in round, how often it was played, for how many of the cluster's seconds, and how often it found something.
    rounds: dict[str, tuple[int, float, int]] = field(default_factory=dict)
    # How many rounds each part of the search made, and which part made the first find.
    origins: dict[str, int] = field(default_factory=dict)
    found_by: str | None = None
    violated: str | None = None
    # In how many of how many fresh runs the shrunk plan showed the find.
    shown_again: tuple[int, int] | None = None
    steps: list[str] = field(default_factory=list)
    # The directory of a run that shows the find, at real speed if there is one.
    run: str = ""
    # The other bugs that a historical bug's hunts found first.
    others: list[str] = field(default_factory=list)


def build(commit: str | None) -> Path:
    """Makes a fully optimised build of a commit, or of the working tree."""
    source = ROOT / "target" / f"commit-{commit}" if commit else ROOT
    if commit and not source.exists():
        archive = subprocess.run(
            ["git", "archive", commit], cwd=ROOT, check=True, capture_output=True
        ).stdout
        source.mkdir(parents=True)
        subprocess.run(["tar", "--extract"], input=archive, cwd=source, check=True)
    # These are the settings of the profile `dist`, which older commits lack.
    settings = [f"--config=profile.release.{it}" for it in ("opt-level=3", "lto=false")]
    build = ["cargo", "build", "--locked", "--release", *settings]
    subprocess.run(build, cwd=source, check=True)
    return source / "target/release/dethrone"


class Log:
    """The hunts so far, and the way to add one."""

    def __init__(self, binary: Path | None, directory: Path) -> None:
        self.binaries: dict[str | None, Path] = (
            {None: binary.resolve()} if binary else {}
        )
        self.directory, self.file = directory.resolve(), directory / "hunts.jsonl"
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

    def call(
        self, commit: str | None, arguments: list[str]
    ) -> subprocess.CompletedProcess[str]:
        if commit not in self.binaries:
            self.binaries[commit] = build(commit)
        command = [
            str(self.binaries[commit]),
            *arguments,
            "--json",
            "--results",
            str(self.directory),
        ]
        tools = f"{ROOT}/target/tools/bin:{os.environ['PATH']}:/usr/sbin"
        ran = subprocess.run(
            command,
            capture_output=True,
            text=True,
            cwd=ROOT,
            env={**os.environ, "PATH": tools},
            check=False,
        )
        # The baseline lacks some built-in workloads, which the tables then show as not run.
        if ran.returncode not in (0, 1, 3) and not (commit and ran.returncode == 2):
            sys.exit(
                f"{shlex.join(command)} exited with {ran.returncode}:\n{ran.stderr}"
            )
        return ran

    def play(
        self,
        subject: str,
        search: str,
        budget: int,
        *flags: str,
        seed: int | None = None,
    ) -> Hunt:
        seed = seed or len(self.of(subject, search)) + 1
        is_baseline = search == "baseline"
        words = in_first_format(subject, self.directory) if is_baseline else subject
        arguments = [
            "hunt",
            *shlex.split(words),
            *flags,
            "--seed",
            str(seed),
            "--budget",
            f"{budget}s",
        ]
        ran = self.call(BASELINE if is_baseline else None, arguments)
        hunt = Hunt(subject, search, seed, budget, ran.returncode)
        if ran.stdout:
            read_result(hunt, ran.stdout)
        return hunt

    def play_historical(self, name: str, budget: int) -> Hunt:
        """An old version has other bugs too, so this does as a user would. It withdraws a promise that another bug breaks,
        or accepts that bug as known if it breaks the same one, and hunts on from the corpus with the time that is left."""
        subject = historical("buggy")[name]
        sought, line, fault = historical_symptom(name)
        with tempfile.TemporaryDirectory() as directory:
            known = Path(directory, "known.toml")
            known.touch()
            flags = ["--no-shrink", f"--known={known}", f"--corpus={directory}/corpus"]
            spent, others, seed = 0.0, list[str](), len(self.of(subject)) + 1
            while True:
                left = max(1, budget - int(spent))
                hunt = self.play(
                    subject, "guided", left, *flags, seed=seed + 100 * len(others)
                )
                if hunt.found_after is None:
                    break
                # A find that did not hold at real speed may have come long before the one that ended the hunt.
                spent += hunt.seconds
                logs = (
                    it.read_text(errors="replace")
                    for it in Path(hunt.run).glob("logs/*")
                )
                has_error = bool(line) and any(re.search(line, log) for log in logs)
                entry = Path(hunt.run, "../known.toml").read_text()
                may_be_it = hunt.violated == sought and re.search(fault, entry)
                if has_error or (may_be_it and not line):
                    shrunk = self.shrink(hunt)
                    if has_error or (
                        shrunk and not self.shows_when_fixed(name, shrunk["command"])
                    ):
                        hunt.found_after = spent
                        read_shrunk(hunt, shrunk)
                        break
                    entry = shrunk["known_entry"] if shrunk else ""
                elif hunt.violated not in (sought, "no-unplanned-exits"):
                    entry = ""
                    flags.append(f"--promise={hunt.violated}=false")
                others.append(entry or f"{hunt.violated}")
                print(f"{name}, after {spent:.0f} s: {others[-1]}", file=sys.stderr)
                with known.open("a") as file:
                    print(entry, file=file)
        return replace(hunt, seed=seed, budget=budget, others=others)

    def shrink(self, hunt: Hunt) -> dict[str, Any] | None:
        budget = f"--budget={SHRINK_SECONDS}s"
        ran = self.call(
            None, ["shrink", hunt.run, f"--property={hunt.violated}", budget]
        )
        return json.loads(ran.stdout) if ran.stdout else None

    def shows_when_fixed(self, name: str, command: list[str]) -> bool:
        """Whether the plan that `command` plays violates a bug's property in its fixed version too."""
        if not has_whole_fix(name):
            return False
        fixed = shlex.split(historical("fixed")[name])
        arguments = [word for word in fixed if not word.startswith("--tolerate")]
        for flag, value in itertools.pairwise(command):
            if flag in PLAN_FLAGS and flag not in fixed:
                arguments += [flag, value]
        runs = (self.call(None, ["run", *arguments]) for _ in range(FIXED_RUNS))
        sought, *_ = historical_symptom(name)
        return any(
            json.loads(ran.stdout)["properties"][sought]["verdict"] == "violated"
            for ran in runs
        )

    def add(self, hunt: Hunt) -> Hunt:
        self.hunts.append(hunt)
        with self.file.open("a") as file:
            print(json.dumps(asdict(hunt)), file=file)
        print(replace(hunt, rounds={}, origins={}), file=sys.stderr)
        return hunt


def read_result(hunt: Hunt, text: str) -> None:
    result = json.loads(text)
    covered = result["covered"]
    hunt.seconds, hunt.failovers = covered["time_ns"] / 1e9, covered["failovers"]
    hunt.broken, hunt.origins = covered["broken"], covered.get("origins", {})
    # A violation that showed only with fast clocks is no find.
    finds = [
        find
        for find in result["finds"]
        if result["properties"][find["property"]]["verdict"] == "violated"
    ]
    if first := min(finds, key=lambda find: find["after_ns"], default=None):
        hunt.found_after, hunt.found_by = first["after_ns"] / 1e9, first.get("origin")
        hunt.violated = first["property"]
        is_confirmed = (first.get("at_real_speed") or {}).get("shown", 0) > 0
        hunt.run = first["runs"][-1 if is_confirmed else 0]
        read_shrunk(hunt, first["shrunk"])
    for name, plays in covered.get("rounds", {}).items():
        count = sum(find.get("rounds", {}).get(name, 0) for find in finds)
        hunt.rounds[name] = (plays["count"], plays["time_ns"] / 1e9, count)


def read_shrunk(hunt: Hunt, shrunk: dict[str, Any] | None) -> None:
    if shrunk:
        hunt.shown_again = shrunk["rate"]["shown"], shrunk["rate"]["tried"]
        hunt.steps = shrunk["steps"]


def times(hunts: list[Hunt], limit: float = math.inf) -> list[float]:
    """How long each took to find something. One that did not within the limit took for ever."""
    found = (hunt.found_after for hunt in hunts if hunt.code != 2)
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


def print_comparison(log: Log, subjects: dict[str, str]) -> None:
    """Prints a row for each subject, by its name, and one for all together."""
    print(
        f"\n| Bug | Found | Median | Shrunk plan | {BASELINE}: found | Median |\n|---|---|---|---|---|---|"
    )
    rows = {f"`{name}`": [subject] for name, subject in subjects.items()} | {
        "All": list(subjects.values())
    }
    for name, row in rows.items():
        own, old = (
            [hunt for subject in row for hunt in log.of(subject, search)]
            for search in ("guided", "baseline")
        )
        rates = [hunt.shown_again for hunt in own if hunt.shown_again]
        again = (
            f"{sum(rate[0] for rate in rates)} of {sum(rate[1] for rate in rates)}"
            if rates
            else ""
        )
        print(f"| {name} | {score(times(own))} | {again} | {score(times(old))} |")


def print_tables(log: Log) -> None:
    unseen = unseen_flaws("held-out") + unseen_flaws("development")
    for subjects in (
        unseen_flaws("held-out"),
        unseen_flaws("development"),
        flaws(),
        BUGS,
    ):
        print_comparison(
            log, {subject.rsplit("/")[-1]: subject for subject in subjects}
        )
    print_comparison(log, historical("buggy"))

    hunts = [
        hunt
        for subject in unseen + list(historical("buggy").values())
        for hunt in log.of(subject)
    ]
    rounds = sum((Counter(hunt.origins) for hunt in hunts), Counter[str]())
    print("\n| Part of the search | Rounds | Finds |\n|---|---|---|")
    for origin, count in rounds.most_common():
        print(
            f"| `{origin}` | {count:,} | {sum(hunt.found_by == origin for hunt in hunts)} |"
        )

    print(
        "\n| Correct system | Failovers | Hunts that accused it | Broken runs |\n|---|---|---|---|"
    )
    for name, system in (
        {system: system for system in correct()} | historical("fixed")
    ).items():
        hunts, failovers = log.of(system), log.failovers(system)
        alarms, broken = (
            sum(hunt.code == 1 for hunt in hunts),
            sum(hunt.broken for hunt in hunts),
        )
        print(
            f"| `{name.rsplit('/')[-1]}` | {failovers:,} | {alarms} of {len(hunts)} | {broken} |"
        )


def main() -> None:
    bugs = {
        "held-out": unseen_flaws("held-out"),
        "development": unseen_flaws("development"),
        "flaws": flaws(),
        "bugs": BUGS,
    }
    parts = [*bugs, "historical", "fixed", "correct"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="*",
        choices=[*parts, "order"],
        default=parts,
        help="with none, only print; `order` rewrites the order of a hunt's rounds",
    )
    parser.add_argument(
        "--searches",
        nargs="+",
        choices=["guided", "baseline"],
        default=["guided", "baseline"],
        help=f"which hunt the flaws and the built-in systems' bugs; `baseline` is that of {BASELINE} (default: both)",
    )
    parser.add_argument(
        "--match", default="", help="only the systems whose arguments hold this text"
    )
    parser.add_argument(
        "--hunts", type=int, default=1, help="for each flaw and bug (default: 1)"
    )
    parser.add_argument(
        "--budget",
        type=int,
        default=300,
        help=f"of each, in seconds (default: 300); a historical bug gets {HISTORICAL_FACTOR} times as long",
    )
    parser.add_argument("--no-shrink", action="store_true", help="only time the finds")
    parser.add_argument("--binary", type=Path, help="default: a fully optimised build")
    parser.add_argument("--results", type=Path, default=ROOT / "results/scorecard")
    arguments = parser.parse_args()
    log, budget = Log(arguments.binary, arguments.results), arguments.budget
    if {"historical", "fixed"} & set(arguments.parts):
        install_historical()

    flags = {
        "guided": ["--no-shrink"] * arguments.no_shrink,
        "baseline": ["--no-shrink"],
    }
    # By turns, so that both searches meet the same machine, and a stopped run has some of everything.
    for turn in range(arguments.hunts):
        for part in (part for part in arguments.parts if part in bugs):
            for subject, search in itertools.product(bugs[part], arguments.searches):
                if arguments.match in subject and len(log.of(subject, search)) <= turn:
                    log.add(log.play(subject, search, budget, *flags[search]))
        for name, subject in historical("buggy").items():
            is_wanted = "historical" in arguments.parts and arguments.match in name
            if is_wanted and len(log.of(subject)) <= turn:
                log.add(log.play_historical(name, budget * HISTORICAL_FACTOR))
    for subject in historical("fixed").values() if "fixed" in arguments.parts else []:
        if arguments.match in subject and not log.of(subject):
            log.add(log.play(subject, "guided", budget))
    if "order" in arguments.parts:
        for subject in flaws() + BUGS:
            if arguments.match in subject and not log.of(subject, "order"):
                log.add(
                    log.play(subject, "order", budget, "--keep-going", "--no-shrink")
                )
        lines = "".join(f"{name}\n" for name in ranked_rounds(log))
        (ROOT / "src/hunt/round_order.txt").write_text(lines)
    wanted = {
        system: count
        for system, count in correct().items()
        if arguments.match in system
    }
    while "correct" in arguments.parts and (
        lacking := [
            system for system, count in wanted.items() if log.failovers(system) < count
        ]
    ):
        system = min(lacking, key=lambda system: log.failovers(system) / wanted[system])
        hunt = log.play(system, "guided", budget, "--keep-going", "--no-shrink")
        if log.add(hunt).failovers == 0:
            del wanted[system]
    print_tables(log)


if __name__ == "__main__":
    main()

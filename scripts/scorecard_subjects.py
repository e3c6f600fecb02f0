"""What the scorecard hunts in. A subject is the arguments of `dethrone hunt`, as they are typed in the repository's root."""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SETS = Path("tests/scorecard")
TOOLS = ROOT / "target/tools/scorecard"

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
    # With snapshots it has a real bug.
    "openraft --set snapshot_entries=100000": 500,
}

# The model-written programs name these, which the first release does not know.
LATER_KINDS = [
    "torn-writes",
    "disk-full",
    "reboot",
    "slow-cpu",
    "link-down",
    "drop-connections",
    "hold-call",
    "call-errors",
    "load",
]
LATER_PROMISES = ["stops-within", "no-duplicate-writes"]


def flaws() -> list[str]:
    """Every variant of a built-in workload that plants one."""
    return [
        f"{file.stem} --variant {name}"
        for file in sorted((ROOT / "workloads").glob("*.toml"))
        for name, variant in tomllib.loads(file.read_text()).get("variant", {}).items()
        if "flaw" in variant.get("params", {})
    ]


def programs(name: str) -> list[Path]:
    """The directories of the model-written programs in `development` or `held-out`."""
    files = sorted((ROOT / SETS / name).glob("*/workload.toml"))
    return [file.parent.relative_to(ROOT) for file in files]


def unseen_flaws(name: str) -> list[str]:
    return [
        f"{program} --variant {variant}"
        for program in programs(name)
        for variant in tomllib.loads((ROOT / program / "workload.toml").read_text())[
            "variant"
        ]
    ]


def in_first_format(subject: str, directory: Path) -> str:
    """Copies a model-written program, and takes out of its workload the faults and promises that format 1 lacks."""
    program, *flags = shlex.split(subject)
    if not Path(program).is_relative_to(SETS):
        return subject
    copy = shutil.copytree(
        ROOT / program, directory / Path(program).name, dirs_exist_ok=True
    )
    file = copy / "workload.toml"
    text = re.sub(f'"({"|".join(LATER_KINDS)})",?', "", file.read_text())
    text = re.sub(f"(?m)^({'|'.join(LATER_PROMISES)}) =.*", "", text)
    file.write_text(text.replace('"across-nodes"', "true"))
    return shlex.join([str(file), *flags])


def correct() -> dict[str, int]:
    written = programs("development") + programs("held-out")
    return CORRECT | {str(program): 1500 for program in written}


def historical(version: str) -> dict[str, str]:
    """The subject of each historical bug that has a `buggy` or a `fixed` version, by the bug's name."""
    subjects = {}
    for file in sorted((ROOT / SETS / "historical").glob("*/bug.toml")):
        bug = tomllib.loads(file.read_text())
        if version in bug:
            words = bug[version] + [
                f"--tolerate={kind}" for kind in bug.get("tolerate", [])
            ]
            directory = str(file.parent.relative_to(ROOT))
            words = [
                word.replace("{dir}", directory).replace("{tools}", str(TOOLS))
                for word in words
            ]
            subjects[file.parent.name] = shlex.join(words)
    return subjects


def read_bug(name: str) -> dict[str, Any]:
    return tomllib.loads((ROOT / SETS / "historical" / name / "bug.toml").read_text())


def historical_symptom(name: str) -> tuple[str, str, str]:
    """The property that a bug violates, and patterns for a line of some node's log and for a fault that it needs."""
    bug = read_bug(name)
    return bug["property"], bug.get("log", ""), bug.get("fault", "")


def has_whole_fix(name: str) -> bool:
    """Whether a bug has a fixed version in which no plan can show it."""
    bug = read_bug(name)
    return "fixed" in bug and not bug.get("fix_is_partial", False)


def install_historical() -> None:
    """Installs the versions that are missing. One that was interrupted is installed again."""
    for file in sorted((ROOT / SETS / "historical").glob("*/bug.toml")):
        bug = tomllib.loads(file.read_text())
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--upgrade",
            "--target",
        ]
        conda = [
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]
        for source, command in {"pip": pip, "conda": conda}.items():
            for name, package in bug.get(source, {}).items():
                marker = TOOLS / f"{name}.installed"
                if not marker.exists():
                    subprocess.run([*command, str(TOOLS / name), package], check=True)
                    marker.touch()

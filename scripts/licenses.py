"""Prints the licences of the code that is linked into a release's binary."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

INTRODUCTION = """\
This program contains the crates below, Rust's standard library (MIT OR Apache-2.0), GCC's runtime library
(GPL-3.0-or-later WITH GCC-exception-3.1) and the GNU C Library (LGPL-2.1-or-later, https://www.gnu.org/software/libc/).
To link it with another version of the C library, run scripts/release in dethrone's source.
"""


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def main() -> None:
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version=1", "--filter-platform=host-tuple")
    crates_by_text: defaultdict[str, list[str]] = defaultdict(list)
    print(INTRODUCTION)
    for package in json.loads(metadata)["packages"]:
        name, version = package["name"], package["version"]
        if package["source"] is None or (name, f"v{version}") not in linked:
            continue
        print(f"{name} {version}: {package['license']}")
        for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
            is_notice = path.name.upper().startswith(("LICEN", "COPY", "NOTICE"))
            if is_notice and path.is_file():
                crates_by_text[path.read_text("utf-8", "replace")].append(name)
    for text, crates in crates_by_text.items():
        print(f"\n==== {', '.join(crates)}\n\n{text}")


if __name__ == "__main__":
    main()

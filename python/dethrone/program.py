"""Finds the dethrone program."""

import os
from contextlib import suppress
from importlib import metadata


def find_program() -> str:
    """Returns the variable DETHRONE, or the wheel's binary, or a name to look up on PATH.

    The wheel's binary is not on PATH in a virtual environment that was not activated.
    """
    if named := os.environ.get("DETHRONE"):
        return named
    with suppress(metadata.PackageNotFoundError):
        for file in metadata.files("dethrone") or []:
            if file.parts[-2:] == ("bin", "dethrone") and os.path.isfile(file.locate()):
                return os.path.normpath(file.locate())
    return "dethrone"

"""Commands that a message tells the user to paste."""

import os
import re
import shlex


def quoted(word: str) -> str:
    """Returns one argument as this system's shells need it typed."""
    if os.name != "nt":
        return shlex.quote(word)
    # Both cmd and PowerShell act on brackets, commas and ampersands outside double quotes.
    return word if re.fullmatch(r"[\w.:=+/\\-]+", word) else f'"{word}"'


def labctl_command(*arguments: str) -> str:
    """Returns the command line that runs labctl with `arguments`."""
    return " ".join(["labctl", *map(quoted, arguments)])

"""Commands that a message tells the user to paste."""

import os
import shlex
import subprocess


def labctl_command(*arguments: str) -> str:
    words = ["labctl", *arguments]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)

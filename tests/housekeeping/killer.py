"""Runs a command again and again, each time in a new copy of a workspace, and kills it one step later.

    python -m tests.housekeeping.killer WORKSPACE FOLDER WORD...

A step is anything that changes the disk: making, flushing, renaming or removing a file, or an SQL statement
that writes. Each run is a process of its own, and gets SIGKILL just before its step. The copies are left in
FOLDER as 1, 2, 3, ..., and the last is that of the run that ended by itself.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from pathlib import Path

import typer

from labctl.cli.main import app

FILE_EVENTS = ("os.rename", "os.remove", "os.rmdir")
WRITING_SQL = ("INSERT", "UPDATE", "DELETE", "COMMIT", "VACUUM", "CREATE")


def die_before_step(fatal):
    steps = itertools.count(1)
    connect = sqlite3.connect
    fsync = os.fsync
    seen = set()

    def step():
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def on_event(event, arguments):
        if event in FILE_EVENTS and Path(arguments[0]).exists():
            step()

    def on_statement(statement):
        # A statement that is repeated for each row is a step twice: before any row, and after one.
        start = statement.strip()[:24]
        if start.startswith(WRITING_SQL):
            for repeat in (1, 2):
                if start == "COMMIT" or (start, repeat) not in seen:
                    seen.add((start, repeat))
                    step()
                    return

    def traced_connect(*arguments, **options):
        database = connect(*arguments, **options)
        database.set_trace_callback(on_statement)
        return database

    def half_written(descriptor):
        if next(steps) == fatal:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        fsync(descriptor)

    sqlite3.connect = traced_connect
    os.fsync = half_written
    sys.addaudithook(on_event)


def main(workspace, folder, *words):
    run = typer.main.get_command(app)
    # One run in this process loads all that the command needs, so that the forks do not each load it.
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LABCTL_HOME"] = shutil.copytree(workspace, scratch, dirs_exist_ok=True)
        run(words, standalone_mode=False)
    for fatal in itertools.count(1):
        copy = Path(folder, str(fatal))
        shutil.copytree(workspace, copy)
        child = os.fork()
        if not child:
            os.environ["LABCTL_HOME"] = str(copy)
            die_before_step(fatal)
            run(words)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])

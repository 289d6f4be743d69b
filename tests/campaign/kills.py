"""Ending a campaign's runner and its server at random moments."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import labctl
from labctl.campaign.journal import Journal
from tests.campaign.rig import campaign_file, everything_stored, results, store_masks, table

PATIENCE_S = 120


def wait_until(condition):
    end_s = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < end_s, "waited in vain"
        time.sleep(0.02)


def launch(stack, *arguments, **options):
    process = stack.enter_context(subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **options))
    stack.callback(process.kill)
    return process


def kept(journal):
    """What the journal holds. It only ever grows: finished takes, and then batches of the one under way."""
    if not journal.exists():
        return 0, 0
    query = (
        "SELECT (SELECT count(*) FROM checks) + (SELECT count(measurement) FROM steps), count(*) FROM batches"
    )
    with closing(sqlite3.connect(journal.path, timeout=PATIENCE_S)) as database:
        return database.execute(query).fetchone()


def drill(folder, monkeypatch, blows, masks, images, longest_delay_s):
    """Runs one campaign unbroken, and again with each of `blows`. Returns where each one fell."""
    config, chance = table(folder, service={"timeout_s": 1}), random.Random(0)
    file = campaign_file(folder, mask=store_masks(config, masks, images), images=images)
    assert labctl.run_campaign(file).state == "finished"
    unbroken = everything_stored()

    monkeypatch.setenv("LABCTL_HOME", str(folder / "broken"))
    store_masks(config, masks, images)
    journal, server, fell_at = Journal.called("study"), None, []
    with ExitStack() as stack:
        for blow in blows:
            if server is None:
                server = launch(stack, "labctl", "serve", "--bench", config.file, stdout=subprocess.PIPE)
                assert b"Serving" in server.stdout.readline()
            before = kept(journal)
            command = ["resume", "study"] if journal.exists() else ["run", file]
            runner = launch(stack, "labctl", "campaign", *command, stderr=subprocess.PIPE, text=True)
            if blow == "runner, as it starts":
                time.sleep(chance.uniform(0, 2))
            else:
                wait_until(lambda before=before, runner=runner: kept(journal) > before or runner.poll())
                time.sleep(chance.uniform(0, longest_delay_s))
            assert runner.poll() is None, runner.stderr.read()
            seen = kept(journal)
            if blow == "server":
                server.kill()
                server.wait()
                server = None
                time.sleep(chance.uniform(0, 0.3))
            if blow == "ctrl-c" and os.name != "nt":
                runner.send_signal(signal.SIGINT)
                assert runner.wait(PATIENCE_S) == 130
                assert "nothing lost. To go on: labctl campaign resume study" in runner.stderr.read()
            else:
                runner.kill()
                runner.wait()
            fell_at.append(kept(journal))
            assert before <= seen <= fell_at[-1]
        assert labctl.campaign_status("study").state == "stopped"
        ended = labctl.resume_campaign("study")
    assert (ended.state, ended.done, ended.failed) == ("finished", masks, 0)
    assert [result.point.steadiness for result in results()] == ["steady"] * masks
    assert everything_stored() == unbroken
    return fell_at

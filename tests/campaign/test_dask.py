"""Training on a real scheduler and two workers, all on loopback, each with a workspace of its own."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import distributed
import pytest

import labctl
from tests.campaign.kills import launch, wait_until
from tests.campaign.rig import campaign_file

LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_a_worker_killed_in_mid_task_costs_no_mask(tmp_path, served):
    settings = {"steps": 10, "basis_size": [8, 8], "head": "linear"}
    file = campaign_file(tmp_path, dataset="demo", recipe="baseline", seed=[0, 1, 2], **settings)
    about = tmp_path / "scheduler.json"
    with ThreadPoolExecutor(1) as background, ExitStack() as stack:
        launch(stack, "dask", "scheduler", "--port", 0, "--scheduler-file", about, *LOOPBACK_ONLY)
        wait_until(lambda: about.exists() and about.read_text().endswith("}"))
        address, workers = json.loads(about.read_text())["address"], {}
        for name in ("first", "second"):
            own = {"LABCTL_HOME": str(tmp_path / name), "DASK_TEMPORARY_DIRECTORY": str(tmp_path / name)}
            options = ["--name", name, "--nthreads", 1, "--no-nanny", *LOOPBACK_ONLY]
            workers[name] = launch(stack, "dask", "worker", address, *options, env=os.environ | own)
        client = stack.enter_context(distributed.Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        first = next(
            key for key, each in client.scheduler_info()["workers"].items() if each["name"] == "first"
        )

        running = background.submit(labctl.run_campaign, file, scheduler=address)
        wait_until(lambda: "train_on_worker" in str(client.call_stack().get(first)) or running.done())
        assert not running.done(), running.result()
        workers["first"].kill()
        status = running.result(180)
    assert (status.state, status.trainings.done, status.done) == ("finished", 3, 3)
    records = {record["origin"]["seed"]: record for record in labctl.list_masks()}
    assert all("worker" in record["origin"] for record in records.values())
    assert not (tmp_path / "second" / "masks").exists()
    labctl.train("demo", "baseline", name="here", seed=1, bench=served, **settings)
    there, here = labctl.load_mask(records[1]["name"]), labctl.load_mask("here")
    assert there.readings["test"] == pytest.approx(here.readings["test"], abs=1e-4)
    assert there.electronics["head_weights"] == pytest.approx(here.electronics["head_weights"], abs=0.01)
    assert there.flat_accuracy == pytest.approx(here.flat_accuracy, abs=0.01)


def test_a_scheduler_that_is_not_there_is_one_line(tmp_path, config, monkeypatch):
    monkeypatch.setattr("labctl.campaign.cluster.CONNECT_S", 0.2)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(labctl.LabctlError, match=f"Cannot reach a Dask scheduler at {address}"):
            labctl.run_campaign(campaign_file(tmp_path, dataset="demo"), scheduler=address)

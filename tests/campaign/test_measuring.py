"""Sound measurement: order, images, early stops, retries, drift and pauses."""

import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest

import labctl
from labctl.campaign.journal import Journal
from labctl.devices.address import Endpoint
from labctl.devices.protocols import DeviceError, InterlockTripped
from labctl.learning.datasets import Split
from labctl.service.hosting import serve_bench
from labctl.service.link import ServiceLink, Target
from labctl.service.messages import SwitchOff
from labctl.service.switch_off import switch_off
from labctl.store.masks import save_mask
from labctl.store.measurements import list_measurements, load_measurement
from labctl_drivers.sim.devices import SimCamera, SimShutter
from labctl_drivers.sim.table import SimulatedTable
from tests.calibration.conftest import calibrated, calibrated_home  # noqa: F401
from tests.campaign.rig import campaign_file, events, results, table
from tests.measuring.tables import _toml, small_bench


def at_image(number, action):
    """A progress callback that acts once."""
    waiting = [action]

    def progress(stage, done, total):
        if done >= number and waiting:
            waiting.pop()()

    return progress


def test_masks_see_the_same_images_between_references_and_say_where_they_came_from(tmp_path, served, masks):
    status = labctl.run_campaign(campaign_file(tmp_path, mask=masks[:2], sample_seed=4, repeats=2))
    assert (status.state, status.done, status.benches[0].drifts) == ("finished", 4, 0)
    assert "".join(each.split[0] for each in list_measurements()) == "vvttvttv"
    stored = [load_measurement(result.measurement.id) for result in results()]
    assert sorted(each.mask for each in stored) == sorted(masks[:2] * 2)
    assert len({each.image_indices.tobytes() for each in stored}) == 1
    assert len({each.bench_readings.tobytes() for each in stored}) == 4

    first = stored[0]
    alone = labctl.measure(first.mask, served, images=30, seed=4)
    assert np.array_equal(first.image_indices, alone.image_indices)
    assert first.bench_readings == pytest.approx(
        alone.bench_readings, abs=0.03 * float(alone.bench_readings.max())
    )
    assert (first.simulated, first.mask_hash) == (True, labctl.load_mask(first.mask).content_hash)
    assert first.provenance.keys() == {*alone.provenance, "campaign"}
    assert first.provenance["campaign"].items() >= {"name": "study", "order_seed": 0}.items()


def test_a_point_stops_at_the_first_batch_whose_interval_is_narrow_enough(tmp_path, served, masks):
    labctl.run_campaign(campaign_file(tmp_path, mask="m0", images="all", interval_width=0.3))
    stopped = results()[0].measurement
    labctl.run_campaign(campaign_file(tmp_path, "shorter", mask="m0", images=stopped.images - 10))
    assert stopped.images < 120
    assert np.ptp(stopped.gap_interval) <= 0.3 < np.ptp(results("shorter")[0].measurement.gap_interval)


def test_a_mask_with_other_images_is_not_compared(tmp_path, served, masks):
    mask = labctl.load_mask("m0")
    flipped = Split(mask.held_out.test.images[:, ::-1].copy(), mask.held_out.test.labels)
    save_mask(replace(mask, name="odd", held_out=replace(mask.held_out, test=flipped)))
    status = labctl.run_campaign(campaign_file(tmp_path, mask=["m0", "odd"], retries=0))
    assert (status.done, status.failed) == (1, 1)
    assert "cannot be compared" in status.failures[0]


def test_a_step_that_fails_is_retried_and_recorded_and_the_rest_go_on(
    tmp_path, served, masks, home, run_labctl
):
    path = home / "masks" / "m0.npz"
    whole = path.read_bytes()
    status = labctl.run_campaign(
        campaign_file(tmp_path, mask=masks, order_seed=3),
        progress=at_image(0, lambda: path.write_bytes(b"PK")),
    )
    assert (status.state, status.done, status.failed) == ("finished", 2, 1)
    assert "m0 on table" in status.failures[0]
    assert "damaged" in status.failures[0]
    # It was the reference too.
    assert events().count("(m0) failed, and is tried again") == 4
    assert "m1 takes its place" in events()
    assert "1 of 3 steps failed" in run_labctl("campaign", "resume", "study", check=False).stderr
    path.write_bytes(whole)
    assert labctl.resume_campaign("study").done == 3


def test_what_a_knock_affected_is_taken_again(tmp_path, served, masks, monkeypatch):
    capture = SimCamera.capture

    def knock():
        monkeypatch.setattr(SimCamera, "capture", lambda self: np.roll(capture(self), 2, axis=1))

    status = labctl.run_campaign(
        campaign_file(tmp_path, mask=masks, reference={"every": 1}), progress=at_image(45, knock)
    )
    assert (status.done, status.benches[0].drifts) == (3, 1)
    assert [result.point.retakes for result in results()] == [0, 1, 0]
    assert {result.point.steadiness for result in results()} == {"steady"}
    assert "Measurements to retake: 1. No calibration is in use" in events()


def test_a_table_that_never_settles_ends_with_its_results_marked(tmp_path, served, masks, monkeypatch):
    capture, shift = SimCamera.capture, [0]
    monkeypatch.setattr(SimCamera, "capture", lambda self: np.roll(capture(self), shift[0] % 3, axis=1))

    def move(line):
        shift[0] += line.startswith("[")

    assert labctl.run_campaign(campaign_file(tmp_path, mask="m0", retries=1), log=move).state == "finished"
    assert [(result.point.retakes, result.point.steadiness) for result in results()] == [(1, "unsteady")]


def run_with_a_wait(file, config, monkeypatch, after):
    """Runs a campaign on a calibrated table, which stands for six hours after the point `after`."""
    values = config.model_dump(mode="json", exclude_none=True)
    bench_file = file.with_name("table.toml")
    bench_file.write_text("".join(f"{key} = {_toml(each)}\n" for key, each in values.items()))
    expose, tables = SimulatedTable.expose, []
    monkeypatch.setattr(
        SimulatedTable, "expose", lambda self, seconds: tables.append(self) or expose(self, seconds)
    )

    def wait_six_hours(line):
        if line.startswith(f"[{after}/") and "drifted" not in events():
            tables[-1]._bench.clock.sleep(6 * 3600)

    with serve_bench(labctl.load_bench(bench_file)):
        return labctl.run_campaign(file, log=wait_six_hours)


def test_a_creep_spares_the_points_that_a_later_one_vouches_for(tmp_path, calibrated, monkeypatch):  # noqa: F811
    # So wide a limit leaves it to the calibration's frames to notice.
    file = campaign_file(tmp_path, mask="m", repeats=5, images=20, reference={"every": 10, "limit": 0.9})
    status = run_with_a_wait(file, calibrated, monkeypatch, after=3)
    assert (status.done, status.benches[0].drifts) == (5, 1), events()
    in_order = sorted(results(), key=lambda result: result.measurement.id)
    assert [result.point.retakes for result in in_order] == [0, 0, 1, 1, 0]
    assert {result.point.steadiness for result in in_order} == {"steady"}


def test_on_drift_it_recalibrates_adapts_again_and_retakes(tmp_path, calibrated, monkeypatch):  # noqa: F811
    file = campaign_file(tmp_path, mask="m", adapt=True, effort=0.05, images=60, batch_images=60)
    status = run_with_a_wait(file, calibrated, monkeypatch, after=1)
    assert (status.done, status.benches[0].drifts) == (2, 1), events()
    before, after = list_measurements()[0].calibration, list_measurements()[-1].calibration
    assert f"recalibrated, and now has calibration {after}" in events()
    parent, adapted = sorted(results(), key=lambda result: result.measurement.adapted)
    for result in (parent, adapted):
        assert (result.point.retakes, result.point.steadiness, result.measurement.drifted) == (
            1,
            "steady",
            False,
        )
        assert result.measurement.calibration == after != before
        assert result.point.facts["twin_gap"] == pytest.approx(result.measurement.gap, abs=0.2)
    origin = labctl.load_mask(adapted.measurement.mask).origin
    assert (origin.calibration, origin.effort) == (after, pytest.approx(0.01))
    assert adapted.measurement.compared_with == "twin"
    assert adapted.measurement.parent_accuracy == parent.measurement.sim_accuracy
    (ranking,) = labctl.report_campaign("study").rankings
    assert (ranking.masks, ranking.adapted_masks) == (1, 1)


def fail(error):
    def raising(self):
        raise error

    return raising


@pytest.mark.parametrize(
    ("target", "member", "broken", "cause"),
    [
        (SimulatedTable, "_beam_w", lambda self, time_s: 0, "Too little light reaches the camera"),
        (SimulatedTable, "emitting", False, "labctl laser on"),
        (SimCamera, "capture", fail(DeviceError("unplugged")), "unplugged"),
    ],
)
def test_it_pauses_while_light_or_a_device_is_lost(tmp_path, served, masks, target, member, broken, cause):
    file, paused = campaign_file(tmp_path, mask="m0", retries=0), []
    with pytest.MonkeyPatch.context() as patch:

        def mend(line):
            if "is paused" in line:
                paused.append(line)
                # Whoever mends it can take the bench.
                with labctl.connect(served) as bench:
                    assert not bench.shutter.is_open()
                patch.undo()

        status = labctl.run_campaign(
            file, progress=at_image(20, lambda: patch.setattr(target, member, broken)), log=mend
        )
    assert (status.state, status.done, status.benches[0].trouble) == ("finished", 1, None)
    assert cause in paused[0]
    assert "is back" in events()
    assert (results()[0].measurement.dark_images, results()[0].measurement.images) == (0, 30)


def test_it_goes_on_by_itself_when_its_service_is_restarted(tmp_path, config, masks):
    with ExitStack() as service:
        service.enter_context(serve_bench(config))

        def restart(line):
            if "is paused" in line:
                service.enter_context(serve_bench(config))

        file = campaign_file(tmp_path, mask="m0", retries=0)
        assert labctl.run_campaign(file, progress=at_image(10, service.close), log=restart).done == 1
    assert "is back" in events()


def test_a_pause_has_an_end(tmp_path, served, masks, monkeypatch):
    monkeypatch.setattr(SimulatedTable, "emitting", False)
    status = labctl.run_campaign(campaign_file(tmp_path, mask="m0", max_pause_hours=1e-5))
    assert (status.state, status.failed) == ("stopped", 0)
    assert "paused for over" in status.benches[0].trouble


def test_after_an_interlock_trip_that_bench_waits_for_a_person_and_the_other_goes_on(tmp_path, served, masks):
    table(tmp_path, "other")
    file = campaign_file(tmp_path, mask="m0", bench=["table.toml", "other.toml"])
    with pytest.MonkeyPatch.context() as patch:

        def open_the_door(stage, done, total):
            if "table" in stage and done >= 10:
                patch.setattr(SimShutter, "check", fail(InterlockTripped("the door is open")))

        status = labctl.run_campaign(file, progress=open_the_door)
    assert [(bench.steps.done, bench.steps.failed) for bench in status.benches] == [(0, 0), (1, 0)]
    # The door is shut again, which is not enough.
    status = labctl.resume_campaign("study")
    assert (status.state, "clear-interlock" in status.benches[0].trouble) == ("stopped", True)
    assert "paused" not in events()
    with labctl.connect(served) as bench:
        bench.clear_interlock()
        bench.laser.set_emission(True)
    assert labctl.resume_campaign("study").done == 2


def test_laser_off_stops_the_bench_until_it_is_resumed(tmp_path, served, masks, run_labctl):
    switch_off = at_image(10, lambda: run_labctl("laser", "off", "--bench", served.file))
    file = campaign_file(tmp_path, mask="m0", max_pause_hours=1e-3)
    status = labctl.run_campaign(file, progress=switch_off)
    assert (status.state, status.failed) == ("stopped", 0)
    assert "switched off" in status.benches[0].trouble
    assert "paused" not in events()


@pytest.mark.parametrize("meanwhile", ["nothing", "another client", "no service", "from another PC"])
def test_laser_off_during_a_pause_keeps_the_shutter_closed(tmp_path, masks, meanwhile):
    config = small_bench(tmp_path)
    assert config.laser is None
    file = campaign_file(tmp_path, mask="m0", retries=0)
    shutter_moves = []
    set_open = SimShutter.set_open

    def note_move(shutter, is_open):
        shutter_moves.append(is_open)
        set_open(shutter, is_open)

    with ExitStack() as service, pytest.MonkeyPatch.context() as patch:
        address = service.enter_context(serve_bench(config))

        def switch_off_and_mend(line):
            if "is paused" not in line:
                return
            if meanwhile == "no service":
                service.close()
                switch_off()
                service.enter_context(serve_bench(config))
            elif meanwhile == "from another PC":
                with closing(ServiceLink(Target(Endpoint(address=address), "It", "", 10))) as link:
                    link.ask(SwitchOff(asker="a colleague"))
            else:
                switch_off(config.file)
            if meanwhile == "another client":
                with labctl.connect(config):
                    pass
            patch.undo()
            patch.setattr(SimShutter, "set_open", note_move)

        unplug = at_image(10, lambda: patch.setattr(SimCamera, "capture", fail(DeviceError("unplugged"))))
        status = labctl.run_campaign(file, progress=unplug, log=switch_off_and_mend)
        assert not any(shutter_moves)
        assert (status.state, status.failed) == ("stopped", 0)
        assert "switched off" in status.benches[0].trouble
        patch.undo()
        assert labctl.resume_campaign("study").done == 1


def test_benches_work_at_once(tmp_path, served, masks):
    both = threading.Barrier(2, timeout=60)
    met = set()
    add_batch = Journal.add_batch

    def meet(journal, owner, take, content):
        if owner not in met:
            met.add(owner)
            both.wait()
        add_batch(journal, owner, take, content)

    with serve_bench(table(tmp_path, "other")), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "add_batch", meet)
        file = campaign_file(tmp_path, mask="m0", bench=["table.toml", "other.toml"], retries=0)
        assert labctl.run_campaign(file).done == 2
    assert (len(met), both.broken) == (4, False)

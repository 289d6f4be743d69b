import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

import labctl
from labctl.devices.bench import Bench
from labctl.devices.control import Frame
from labctl.devices.prints import mount_prints
from labctl.optics.printing import layer_hash
from labctl.store.calibration import Calibration
from labctl.web.app import serve_page
from labctl.web.pictures import MAX_SIDE_PX, shades
from labctl.web.planes import plane_rows
from labctl.web.readings import Scene
from tests.campaign.rig import campaign_file, store_masks, table
from tests.cli.small_tables import small_table, train_briefly


def ask(address, path, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(address).netloc, timeout=30)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_only_its_own_page_is_answered_and_nothing_can_be_changed(address):
    own = address.rstrip("/")
    assert own.startswith("http://127.0.0.1:")
    for path in ("/", "/api/bench", "/api/workspace"):
        assert ask(address, path, Origin=own)[0] == 200
        assert ask(address, path, Host="rebound.example")[0] == 400
        assert {ask(address, path, Origin=other)[0] for other in ("http://a.example", "null", own + "1")} == {
            403
        }
        assert ask(address, path, "POST")[0] == 405
    assert ask(address, "/../app.py")[0] == 404


@pytest.mark.parametrize("query", ["zoom=0", "zoom=nan", "down=2", "after=x", "zom=2"])
def test_a_bad_view_is_refused_by_name(address, query):
    status, body = ask(address, f"/api/frame?{query}")
    assert status == 400
    assert query.split("=")[0] in body.decode()


def test_a_port_in_use_is_named(address, config):
    with pytest.raises(labctl.LabctlError, match="--port"), serve_page(config, urlsplit(address).port):
        pass


def test_watching_takes_no_lease_and_no_frame(address, config):
    with labctl.connect(config) as bench:
        (taken,) = bench.acquire([None], 0.01)
        assert json.loads(ask(address, "/api/bench")[1])["holder"]
        facts, pixels = ask(address, "/api/frame")[1].split(b"\n", 1)
        assert sum(json.loads(facts)["histogram"]) == len(pixels) == taken.counts.size
        assert ask(address, f"/api/frame?after={json.loads(facts)['number']}")[0] == 204
        assert next(bench.acquire([None], 0.01)).sequence == taken.sequence + 1


@pytest.mark.parametrize("log", [False, True])
def test_one_saturated_pixel_of_a_large_sensor_survives_shrinking(log):
    counts = np.full((3001, 4003), 64, np.uint16)
    counts[1234, 2347], counts[-1, -1] = 4095, 4094
    picture = shades(counts, 64, 4095, 4095, log)
    assert max(picture.shape) <= MAX_SIDE_PX
    assert (np.count_nonzero(picture == 255), np.count_nonzero(picture), picture[-1, -1]) == (1, 2, 254)


@pytest.mark.parametrize("side", [48, 2000])
def test_the_spot_is_found_beside_a_hot_pixel(config, side):
    with Bench(config) as bench:
        scene = Scene(bench.status().model_copy(update={"camera_shape": (side, side)}), Calibration())
    centre = np.array([0.3, 0.62]) * side
    distances = np.square(np.indices((side, side)).T - centre).sum(axis=-1).T
    counts = (64 + 2000 * np.exp(-distances / (side / 10) ** 2)).astype(np.uint16)
    counts[-5, 5] = 4095
    read = scene.read(Frame(counts, None, 1, {}, 0.002, 4095, None))
    assert read["spot"] == pytest.approx(centre, abs=0.1)
    assert read["peak_per_ms"] == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize(("plane", "shifted"), [(2, True), (1, False)])
def test_the_spot_of_align_moves_with_its_own_plane_alone(tmp_path, plane, shifted):
    layers = [{"slm": "slm1"}, {"slm": "slm2", "top_px": 31}, {"slm": "slm3"}]
    config = table(tmp_path, layers=layers)
    # The simulator takes the file at its word, so the pattern is shown for a file that is 3 pixels off.
    with Bench(config) as bench:
        typed = bench.status().model_copy(update={"config": table(tmp_path)})
        bench.status = lambda: typed
        with closing(labctl.align(bench, "spot", plane)) as frames:
            frame = [next(frames) for _ in range(8)][-1]
    assert 0.15 < frame.counts.max() / frame.saturation_level < 0.96
    spot = Scene(typed, Calibration()).read(frame)["spot"]
    assert spot == pytest.approx([23.5 - 3 * shifted, 23.5], abs=0.5)


def test_the_page_survives_a_bad_calibration_file_and_a_bad_journal(address, config, home, tmp_path):
    masks = store_masks(config, 1)
    labctl.run_campaign(campaign_file(tmp_path, mask=masks), name="whole")
    labctl.calibrate(config, ["camera"])
    (journal,) = (home / "campaigns").rglob("*.sqlite")
    (home / "campaigns" / "cut").mkdir()
    (home / "campaigns" / "cut" / journal.name).write_bytes(journal.read_bytes()[:300])
    (result,) = (home / "calibrations").glob("*.npz")
    result.write_bytes(result.read_bytes()[:100])
    stored = json.loads(ask(address, "/api/workspace")[1])
    assert [campaign["name"] for campaign in stored["campaigns"]] == ["whole"]
    assert "truncated" in stored["troubles"][0]
    with labctl.connect(config):
        state = json.loads(ask(address, "/api/bench")[1])
    assert [step["step"] for step in state["calibration"]["steps"]] == ["camera"]
    assert state["commands"]["clear-interlock"].endswith(("table.toml", 'table.toml"', "table.toml'"))


def test_planes_are_listed_with_their_own_size_and_their_prints(tmp_path):
    fourier = plane_rows(small_table(tmp_path, "fourier-layer", focal_length_mm=100))
    assert [row["Neurons"] for row in fourier] == [f"32 x 32 of {pitch} µm" for pitch in (32, 48, 32)]
    assert fourier[0]["Then"] == "200 mm, a lens of f = 100 mm at 100 mm"
    config = small_table(tmp_path, "printed", layers=1)
    assert plane_rows(config)[1]["On"] == "an empty holder"
    phase_rad = np.ones((1, 32, 32), np.float32)
    mount_prints(config, phase_rad)
    assert plane_rows(config)[1]["On"] == f"print {layer_hash(phase_rad[0])}"


def test_the_plot_keeps_kinds_of_network_apart(address, config):
    for head in ("max", "linear"):
        train_briefly(head, config, head=head)
        labctl.measure(head, config, images=10)
    groups = [point["group"] for point in json.loads(ask(address, "/api/workspace")[1])["points"]]
    assert groups == [groups[0], f"{groups[0]}, linear head"]

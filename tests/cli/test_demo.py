import json

import numpy as np

import labctl
from labctl.store.mask import Mask
from labctl.store.masks import save_mask


def test_the_demo_runs_end_to_end_and_spares_a_users_run42(run_labctl, tmp_path):
    mine = Mask("run42", np.zeros((3, 200, 200), np.float32), labctl.Geometry())
    save_mask(mine)
    result = json.loads(run_labctl("demo", "--effort", 0.1, "--json", timeout=600).stdout)
    rough, smooth = result["measurements"]
    assert rough["simulated"]
    assert rough["roughness"] > 2 * smooth["roughness"]
    assert rough["gap"] > 0.3 > smooth["gap"]
    assert (result["better"], result["stored_as"]) == ("demo-smooth", "run42-2")
    assert labctl.load_mask("run42").content_hash == mine.content_hash
    assert labctl.load_mask("run42-2").content_hash == labctl.load_mask("demo-smooth").content_hash
    assert (tmp_path / "labctl-demo.png").stat().st_size > 100_000

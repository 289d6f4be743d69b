"""What is printed and drawn of networks with heads, passes, lenses and prints."""

import json

import pytest
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app
from labctl.devices.bench_file import load_bench
from labctl.measuring.deploy import require_fit
from labctl.plots.deployments import comparison_figure
from labctl.plots.masks import mask_figure
from labctl.service.hosting import serve_bench
from labctl.views import facts
from tests.cli.small_tables import few_digits, small_table, train_briefly


def printed(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def deploy(mask, config, images=10):
    with serve_bench(config):
        return labctl.deploy(mask, config, images=images)


def test_electronics_are_named_wherever_an_accuracy_is(tmp_path):
    config = small_table(tmp_path, "2f")
    trained = train_briefly("twice", config, head="linear", passes=2, levels=16)
    # Ten classes have a weight for each of 60 bins and a bias. A gain and a threshold act between the passes.
    size = 10 * 60 + 10 + 2
    flat = f"{trained.flat_accuracy:.2%}"
    deployed = deploy("twice", config)
    for result in (trained, labctl.load_mask("twice"), deployed):
        text = result._repr_html_()
        assert f"linear, with {size} trained numbers" in text
        assert flat in text
        assert "2, with the camera" in text
        assert "Contrast" not in text
    shown = printed("masks", "show", "twice")
    assert "1 x 32 x 32, in each of 2 passes" in shown
    assert "f = 75 mm, 75 mm behind layer 1" in shown
    assert "60 bins" in shown
    (row,) = printed("masks", "list").splitlines()[2:]
    assert all(words in row for words in ("linear head, 2 passes, 16 levels", str(size), flat))
    report = json.loads(printed("measurements", "show", deployed.id, "--json"))
    assert (report["head"], report["head_size"], report["bench_contrast"]) == ("linear", size, None)

    titles = [axes.get_title() for axes in mask_figure(labctl.load_mask("twice")).axes]
    assert titles[:2] == ["Pass 1", "Pass 2"]
    camera = comparison_figure([(deployed, deployed)]).axes[-1]
    assert (len(camera.patches), len(camera.texts)) == (60, 0)


def test_a_prints_hash_is_shown_as_the_bench_file_takes_it(tmp_path):
    config = small_table(tmp_path, "printed", layers=2)
    train_briefly("pair", config, head="differential")
    shown = printed("masks", "show", "pair")
    hashes = json.loads(printed("masks", "show", "pair", "--json"))["layer_hashes"]
    text = (tmp_path / "printed.toml").read_text("utf-8")
    for layer_hash in hashes:
        assert f'fixed = "{layer_hash}"' in shown
        text = text.replace('fixed = "any"', f'fixed = "{layer_hash}"', 1)
    (tmp_path / "mounted.toml").write_text(text, "utf-8")
    require_fit(labctl.load_mask("pair"), load_bench(tmp_path / "mounted.toml"))
    deployed = deploy("pair", config)
    assert facts.measurement(deployed)[1]["Head"].startswith("differential, with no trained numbers")
    camera = comparison_figure([(deployed, deployed)]).axes[-1]
    right = [text.get_text() for text in camera.texts if text.get_color() == "lime"]
    assert (len(camera.patches), right) == (20, [f"{deployed.example.label}+", f"{deployed.example.label}−"])


@pytest.mark.parametrize("layout", ["folded", "4f"])
def test_a_simulated_table_from_init_trains_and_deploys(tmp_path, layout):
    """tests/manual/test_tables.py measures on the other layouts, with no tilt."""
    config = small_table(tmp_path, layout, incidence_deg=6)
    labctl.train(few_digits(), "robust", name="m", bench=config, steps=20, basis_size=(16, 16))
    deployed = deploy("m", config, images=20)
    # Guessing would agree on a tenth of the images.
    assert deployed.agreement >= 0.4

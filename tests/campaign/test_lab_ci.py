"""What a lab's own CI uses: limits on `measure`, and the fixture."""

import json

import pytest
from typer.testing import CliRunner

import labctl
from labctl.cli.main import app
from labctl.testing.fixtures import sim_bench  # noqa: F401


@pytest.fixture
def sim_bench_file(config):
    return config.file


def test_the_fixture_is_a_bench_to_measure_on(sim_bench, masks):  # noqa: F811
    result = labctl.measure("m0", sim_bench, images=20)
    assert (result.simulated, result.bench, result.bench_accuracy > 0.5) == (True, "table", True)


def test_limits_set_the_exit_status_and_the_result_is_printed_all_the_same(served, masks):
    def measure(*limits):
        return CliRunner().invoke(app, ["measure", "--mask", "m0", "--bench", served.file, "--json", *limits])

    assert measure("--max-gap", "0.5", "--min-accuracy", "0.5").exit_code == 0
    for option, limit in (("--max-gap", "0"), ("--min-accuracy", "1")):
        missed = measure(option, limit)
        assert (missed.exit_code, f"{option} {limit}" in missed.stderr) == (3, True)
        assert json.loads(missed.stdout)["gap"] > 0
    for limit in ("5", "nan"):
        assert "takes a fraction" in str(measure("--max-gap", limit).exception)

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import labctl

GEOMETRY = labctl.geometry_for(10, shape=(32, 32), distances_m=(0, 0.03))
PHASE = np.random.default_rng(0).uniform(0, 6, (1, 32, 32))


def test_a_complex_input_is_the_field():
    # The mask lies on the input plane, so its phase may as well be the input's.
    amplitude = torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(0))
    field = (amplitude * torch.exp(1j * torch.tensor(PHASE))).requires_grad_()
    readings = labctl.Network(GEOMETRY)(field)
    assert torch.allclose(readings, labctl.Network(GEOMETRY, PHASE)(amplitude), rtol=1e-3)
    readings.sum().backward()
    assert field.grad.imag.any()


def with_head(network):
    network.head = nn.Linear(10, 10)


def with_buffer(network):
    network.register_buffer("gains", torch.ones(10))


def with_other_outputs(network):
    network.register_forward_hook(lambda module, inputs, outputs: outputs * torch.linspace(1, 1.05, 10))


def with_other_inputs(network):
    network.register_forward_pre_hook(lambda module, inputs: torch.exp(1j * inputs[0]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (with_head, "also has head.weight"),
        (with_buffer, "also has gains"),
        (with_other_outputs, "other outputs"),
        (with_other_inputs, "other outputs"),
    ],
)
def test_a_network_that_is_more_than_its_phases_is_refused(change, cause):
    network = labctl.Network(GEOMETRY, PHASE)
    change(network)
    with pytest.raises(labctl.LabctlError, match=cause):
        labctl.save_network(network, "m")
    assert labctl.list_masks() == []


def test_a_subclass_that_differs_only_while_training_is_stored():
    class Noisy(labctl.Network):
        def forward(self, images):
            return nn.functional.dropout(super().forward(images), training=self.training)

    network = Noisy(GEOMETRY, PHASE)
    parametrize.register_parametrization(network, "phase_rad", nn.Tanh())
    assert labctl.save_network(network, "m").phase_rad == pytest.approx(np.tanh(PHASE), abs=1e-6)
    assert network.training


def test_an_open_bench_gives_its_geometry(tmp_path):
    from tests.measuring.tables import small_bench

    config = small_bench(tmp_path)
    with labctl.connect(config) as bench:
        assert labctl.geometry_for(10, bench) == config.geometry()
        result = labctl.train("demo", "baseline", name="m", bench=bench, steps=1, method="direct")
    assert result.bench == config.name

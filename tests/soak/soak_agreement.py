"""Each kind of network against its model on 1,000 images, with the simulator's faults off."""

import pytest

from tests.sim.test_agreement import NETWORKS, measured


@pytest.mark.parametrize("kind", NETWORKS)
def test_the_bench_classifies_as_the_model_does(kind):
    measurement = measured(kind, steps=60, images=1000)
    print(f"\n{kind}: {measurement.agreement:.1%} of {measurement.images} images")
    assert measurement.agreement >= 0.999

import numpy as np
import pytest
import torch

from labctl import block_variance
from labctl.learning.blocks import circulant, kept_pixels


@pytest.fixture
def phase():
    return torch.randn(2, 10, 12, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("size", [2, 4, 5, 30])
def test_block_variance_equals_a_loop_with_smaller_blocks_at_the_edges(phase, size):
    variances = [
        layer[top : top + size, left : left + size].var()
        for layer in phase.numpy()
        for top in range(0, 10, size)
        for left in range(0, 12, size)
    ]
    assert block_variance(phase, size).item() == pytest.approx(np.mean(variances), rel=1e-5)


def test_block_sparsity_drops_each_layers_blocks_of_least_norm(phase):
    phase[0, :2, 2:4] *= 0.01
    phase[1, 8:, 10:] *= 0.01
    expected = torch.ones_like(phase, dtype=torch.bool)
    expected[0, :2, 2:4] = expected[1, 8:, 10:] = False
    assert torch.equal(kept_pixels(phase, "block", 1 / 30, 2), expected)


def test_unstructured_sparsity_drops_the_smallest_pixels(phase):
    for layer, kept in zip(phase.abs(), kept_pixels(phase, "unstructured", 0.25, 4), strict=True):
        assert (~kept).sum() == 30
        assert layer[~kept].max() < layer[kept].min()


def test_every_bank_loses_its_smallest_pixel(phase):
    banks, kept = phase.abs().view(-1, 4), kept_pixels(phase, "bank-balanced", 0.25, 4).view(-1, 4)
    assert torch.equal(~kept, banks == banks.min(1, keepdim=True).values)


def test_the_circulant_pattern_is_an_orthogonal_projection(phase):
    projected = circulant(phase, 4)
    block = projected[1, 4:8, 8:12]
    assert torch.equal(block, block.roll((1, 1), (0, 1)))
    assert block[0, 0].item() == pytest.approx(phase[1, 4:8, 8:12].diagonal().mean().item(), abs=1e-6)
    assert ((phase - projected) * projected).sum().item() == pytest.approx(0, abs=1e-4)

"""The fused kernel against NumPy in double precision."""

import math
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from labctl.optics.fused import butterflies, forms, running
from labctl.optics.fused.factors import RADICES, frequency_order, quick_length
from labctl.optics.fused.path import FusedPath
from labctl.optics.fused.steps import (
    Convolution,
    LineMatrix,
    LineScreen,
    Screen,
    Transform,
    convolution_2d,
    fourier_transform,
    selection,
)
from labctl.optics.fused_light import FusedLight
from labctl.optics.torch_threads import drawing_panels, kernel_threads

seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)
sides = st.one_of(st.integers(1, 70), st.sampled_from([97, 101, 127, 200, 211]))
shapes = st.tuples(sides, sides)
paddings = st.tuples(st.integers(0, 90), st.integers(0, 90))


def noise(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def phases(rng, *shape):
    return np.exp(1j * rng.uniform(0, math.tau, shape))


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)


def filtered(fields, spectrum):
    rows, columns = fields.shape[1:]
    return np.fft.ifft2(np.fft.fft2(fields, spectrum.shape) * spectrum)[:, :rows, :columns]


def random_hop(rng, shape, padding, separable):
    """Returns a hop's steps, and its two-dimensional spectrum."""
    lengths = np.add(shape, padding)
    if not separable:
        spectrum = phases(rng, *lengths)
        return convolution_2d(shape, spectrum), spectrum
    spectra = [phases(rng, length) for length in lengths]
    return [Convolution(axis, shape[axis], spectra[axis]) for axis in (0, 1)], np.outer(*spectra)


def gradients_of(path, masks, fields, gradient, threads):
    screens = [path.pack(index, mask) for index, mask in enumerate(masks)]
    kept = path.room_to_keep(len(fields))
    path.forward(fields, screens, threads, kept)
    for_fields, for_masks = path.adjoint(gradient, screens, threads, kept)
    return for_fields, np.array(for_masks)


@pytest.mark.parametrize("radix", RADICES)
def test_butterflies_are_fourier_transforms(radix):
    values = noise(np.random.default_rng(radix), radix)
    np.testing.assert_allclose(butterflies.transform(list(values)), np.fft.fft(values), atol=1e-10)
    np.testing.assert_allclose(butterflies.inverse(list(values)), radix * np.fft.ifft(values), atol=1e-10)


@seeded
@given(shapes, paddings, st.booleans(), st.integers(1, 3), st.integers(1, 5), st.integers(1, 3))
def test_fields_and_gradients_equal_double_precision(shape, padding, separable, layers, count, threads):
    rng = np.random.default_rng([*shape, *padding])
    hop, spectrum = random_hop(rng, shape, padding, separable)
    path = FusedPath(shape, [*hop, Screen()] * layers + hop)
    masks = noise(rng, layers, *shape)
    fields = noise(rng, count, *shape)
    gradient = noise(rng, count, *shape)

    arriving = [filtered(fields, spectrum)]
    for mask in masks:
        arriving.append(filtered(arriving[-1] * mask, spectrum))
    back = filtered(gradient, spectrum.conj())
    for_masks = np.empty_like(masks)
    for layer in reversed(range(layers)):
        for_masks[layer] = (back * arriving[layer].conj()).sum(0)
        back = filtered(back * masks[layer].conj(), spectrum.conj())

    screens = [path.pack(index, mask) for index, mask in enumerate(masks)]
    kept = path.room_to_keep(count)
    assert_close(path.forward(fields, screens, threads), arriving[-1])
    assert_close(path.forward(fields, screens, threads, kept), arriving[-1])
    assert_close(path.intensity(fields, screens, threads), abs(arriving[-1]) ** 2)
    assert_close(path.adjoint(gradient, screens, threads)[0], back)
    for to_input in (False, True):
        found_back, found_for_masks = path.adjoint(gradient, screens, threads, kept, to_input)
        assert_close(np.array(found_for_masks), for_masks)
    assert_close(found_back, back)


@seeded
@given(shapes, shapes, shapes)
def test_a_real_image_is_resized_and_cropped_by_matrices(image_shape, shape, kept_shape):
    rng = np.random.default_rng([*image_shape, *shape])
    rows = noise(rng, shape[0], image_shape[0])
    columns = rng.standard_normal((shape[1], image_shape[1])) * (rng.random((shape[1], 1)) < 0.8)
    chosen = [rng.integers(side, size=count) for side, count in zip(shape, kept_shape, strict=True)]
    fixed = noise(rng, *shape)
    crops = [selection(axis, shape[axis], chosen[axis]) for axis in (0, 1)]
    path = FusedPath(image_shape, [LineMatrix(0, rows), LineMatrix(1, columns), Screen(fixed), *crops])
    images = rng.random((2, *image_shape))
    expected = (rows @ images @ columns.T * fixed)[:, chosen[0][:, None], chosen[1]]
    assert_close(path.forward(images), expected)

    gradient = noise(rng, *expected.shape)
    spread = np.zeros((2, *shape), complex)
    np.add.at(spread, (slice(None), chosen[0][:, None], chosen[1]), gradient)
    assert_close(path.adjoint(gradient)[0], rows.conj().T @ (spread * fixed.conj()) @ columns)


@seeded
@given(st.lists(st.sampled_from(RADICES), min_size=1, max_size=4), st.integers(0, 1), st.data())
def test_a_padded_transform_equals_numpys_at_any_product_of_radices(radices, axis, data):
    length = math.prod(radices)
    side = data.draw(st.integers(1, length))
    kept = data.draw(st.integers(1, length))
    shape = (19, side) if axis else (side, 19)
    rng = np.random.default_rng(length)
    fields = noise(rng, 1, *shape)
    path = FusedPath(shape, fourier_transform(axis, side, length, kept))
    expected = np.fft.fft(fields, length, axis + 1).take(range(kept), axis + 1)
    assert_close(path.forward(fields), expected)
    gradient = noise(rng, *expected.shape)
    back = length * np.fft.ifft(gradient, length, axis + 1).take(range(side), axis + 1)
    assert_close(path.adjoint(gradient)[0], back)


@pytest.mark.parametrize(("side", "length"), [(1024, 1458), (997, 1009), (4096, 6000)])
def test_long_lines_are_convolved_in_blocks(side, length):
    rng = np.random.default_rng(0)
    spectrum = phases(rng, length)
    fields = noise(rng, 1, side, 3)
    found = FusedPath((side, 3), [Convolution(0, side, spectrum)]).forward(fields)
    assert_close(found, filtered(fields, np.outer(spectrum, np.ones(3))))


def test_a_screen_between_transforms_is_a_spectrum_with_a_gradient():
    rng = np.random.default_rng(0)
    transforms = [Transform(0, 21, 30), Transform(1, 33, 56)]
    path = FusedPath((21, 33), [*transforms, Screen(), *(each.adjoint() for each in transforms)])
    order = np.ix_(frequency_order(30), frequency_order(56))
    spectrum = noise(rng, 30, 56)
    fields, gradient = noise(rng, 2, 2, 21, 33)
    found = path.forward(fields, [path.pack(0, spectrum[order])])
    assert_close(found, spectrum.size * filtered(fields, spectrum))
    expected = (np.fft.fft2(gradient, (30, 56)) * np.fft.fft2(fields, (30, 56)).conj()).sum(0)
    assert_close(gradients_of(path, [spectrum[order]], fields, gradient, 1)[1][0], expected[order])


def test_line_screens_keep_their_numbers_when_the_axes_change_places():
    rng = np.random.default_rng(0)
    light = FusedLight((21, 33), [LineScreen(1), LineScreen(0), Screen(), LineScreen(0)])
    across, down, again = (torch.tensor(noise(rng, side), dtype=torch.complex64) for side in (33, 21, 21))
    mask = torch.tensor(noise(rng, 21, 33), dtype=torch.complex64, requires_grad=True)
    fields = torch.tensor(noise(rng, 2, 21, 33), dtype=torch.complex64, requires_grad=True)
    results = []
    for result in (
        light(fields, [across, down, mask, again]),
        fields * across * mask * (down * again)[:, None],
    ):
        results.append([result.detach(), *torch.autograd.grad(result.real.sum(), (fields, mask))])
    for found, expected in zip(*results, strict=True):
        assert_close(found.numpy(), expected.numpy(force=True))
    with pytest.raises(ValueError, match="no gradient"):
        light(fields, [across.requires_grad_(), down, mask, again])


@pytest.mark.parametrize("count", [1, 7], ids=["sharing strips", "sharing fields"])
def test_threads_repeat_their_sums_to_the_last_bit(count, monkeypatch):
    monkeypatch.setattr(running, "LEAST_BYTES_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    hop, _ = random_hop(rng, (70, 53), (20, 11), separable=True)
    path = FusedPath((70, 53), [*hop, Screen()] * 2)
    masks = phases(rng, 2, 70, 53)
    fields, gradient = noise(rng, 2, count, 70, 53)
    alone = gradients_of(path, masks, fields, gradient, threads=1)
    # Several callers at once must not share working memory either.
    with ThreadPoolExecutor(3) as callers:
        runs = list(callers.map(lambda _: gradients_of(path, masks, fields, gradient, threads=3), range(9)))
    assert_close(runs[0][1], alone[1])
    for for_fields, for_masks in runs:
        assert np.array_equal(for_fields, alone[0])
        assert np.array_equal(for_masks, runs[0][1])


def test_a_field_of_nan_leaves_nothing_behind():
    rng = np.random.default_rng(0)
    hop, spectrum = random_hop(rng, (21, 35), (9, 5), separable=True)
    path = FusedPath((21, 35), hop * 2)
    assert np.isnan(path.forward(np.full((1, 21, 35), np.nan))).all()
    fields = noise(rng, 1, 21, 35)
    assert_close(path.forward(fields), filtered(filtered(fields, spectrum), spectrum))


def test_an_empty_batch_has_no_fields_and_a_gradient_of_zero():
    nothing = np.zeros((0, 5, 6))
    for_fields, for_masks = gradients_of(
        FusedPath((5, 6), [Screen()]), np.ones((1, 5, 6)), nothing, nothing, 2
    )
    assert for_fields.shape == (0, 5, 6)
    assert not for_masks.any()


def test_what_does_not_fit_is_refused_before_any_memory_is_touched():
    path = FusedPath((5, 6), [Screen()])
    screens = [path.pack(0, np.ones((5, 6)))]
    fields = np.ones((2, 5, 6))
    with pytest.raises(ValueError, match=r"not one of \(2, 6, 5\)"):
        path.forward(np.ones((2, 6, 5)), screens)
    with pytest.raises(ValueError, match="its own 1 packed screens"):
        path.forward(fields, [FusedPath((4, 6), [Screen()]).pack(0, np.ones((4, 6)))])
    with pytest.raises(ValueError, match=r"room_to_keep\(2\)"):
        path.forward(fields, screens, kept=path.room_to_keep(1))
    with pytest.raises(ValueError, match="does not fit a field"):
        FusedPath((5, 6), [Convolution(0, 6, np.ones(8))])
    with pytest.raises(ValueError, match="primes up to 11"):
        FusedPath((5, 6), [Transform(0, 5, 13)]).forward(fields)
    with pytest.raises(ValueError, match="do not fit a transform"):
        Transform(0, 5, 4)


def test_a_quick_length_is_never_much_longer():
    assert all(least <= quick_length(least) <= 1.25 * least + 3 for least in range(1, 600))


@seeded
@given(st.integers(1, 12), st.integers(1, 140), st.integers(1, 400))
def test_quadratic_forms_and_their_gradient_equal_double_precision(classes, size, count):
    rng = np.random.default_rng([classes, size, count])
    roots = rng.standard_normal((classes, size, 9))
    vectors = rng.standard_normal((count, size))
    weights = rng.standard_normal((count, classes))
    values = forms.values_of(roots @ roots.mT, vectors)
    gradient = forms.gradient_of(vectors, weights)
    assert_close(values, np.square(vectors @ roots).sum(-1).T)
    assert_close(gradient, (weights.T[:, None] * vectors.T) @ vectors)
    with mock.patch.object(forms, "LEAST_WORK_PER_THREAD", 1):
        assert np.array_equal(forms.values_of(roots @ roots.mT, vectors, threads=3), values)
        assert np.array_equal(forms.gradient_of(vectors, weights, threads=3), gradient)


def test_drawing_small_panels_holds_torch_alone_to_one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with drawing_panels((200, 200)):
            assert (torch.get_num_threads(), kernel_threads()) == (1, 3)
        with drawing_panels((1000, 1000)):
            assert (torch.get_num_threads(), kernel_threads()) == (3, 3)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)

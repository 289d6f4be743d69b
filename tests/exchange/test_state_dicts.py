"""TorchOptics itself, and state dicts made here in the layouts of the other two simulators."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from scipy.special import fresnel
from torchoptics import System
from torchoptics.elements import AmplitudeModulator, CylindricalLens, Lens, LinearDetector, PhaseModulator

from benchmarks import peer_imports, peer_lenses
from labctl.api.exchange import import_mask
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset

SIDE = 20
PHASES = torch.rand(3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
TABLE = {"wavelength_m": 532e-9, "pitch_m": 36e-6, "distances_m": 0.05, "detectors": "default"}


@pytest.fixture
def demo():
    demo = load_dataset("demo")
    return dataclasses.replace(
        demo, test=demo.test.take(slice(64)), validation=demo.validation.take(slice(8))
    )


@pytest.fixture
def load(tmp_path):
    def save_and_import(state, **settings):
        torch.save(state, tmp_path / "net.pth")
        return import_mask(tmp_path / "net.pth", "net", **settings)

    return save_and_import


@pytest.mark.parametrize(("method", "distance_m"), [("AUTO", 0.02), ("AUTO", 0.15), ("DIM_FRESNEL", 0.05)])
def test_a_network_trained_in_torchoptics_keeps_its_predictions(tmp_path, demo, method, distance_m):
    _, agreement, difference = peer_imports.compare(
        peer_imports.torchoptics, method, torch.float64, demo, tmp_path, 24, distance_m, steps=3
    )
    assert agreement == 1
    assert difference < 1e-3


@pytest.mark.parametrize(("build", "method"), peer_lenses.CASES)
def test_lenses_apertures_and_phase_inputs_keep_the_peer_s_predictions(tmp_path, demo, build, method):
    pytest.importorskip(build.__name__.partition("_")[0])
    _, agreement, difference = peer_imports.compare(
        build, method, torch.float64, demo, tmp_path, 24, 0.03, steps=0
    )
    assert agreement == 1
    assert difference < 1e-3


@pytest.mark.parametrize(
    ("down", "right", "radius"), [(0, 0, 6), (1.3, -2.1, 5.2), (-6, 5.5, 8), (0.5, 0.5, 1)]
)
def test_a_round_aperture_is_found_even_off_centre_or_cut_by_the_edge(load, down, right, radius):
    places = torch.arange(SIDE) - (SIDE - 1) / 2
    aperture = (torch.hypot(places[:, None] - down, places - right) <= radius).float()
    system = System(*modulators(0.05), AmplitudeModulator(aperture, 0.07, 36e-6))
    [iris] = load(system.state_dict(), **TABLE).geometry.irises
    assert (iris.after_layer, iris.distance_m) == (1, 0.02)
    from_centre_m = torch.hypot(36e-6 * places[:, None] - iris.offset_m[0], 36e-6 * places - iris.offset_m[1])
    assert torch.equal(from_centre_m <= iris.diameter_m / 2, aperture == 1)


def modulators(*places_m):
    return [PhaseModulator(phase, z, 36e-6) for phase, z in zip(PHASES, places_m, strict=False)]


def test_torchoptics_elements_are_ordered_by_z(load):
    state = {"epoch": 3, "model": System(*modulators(0.03, 0.01)).state_dict()}
    mask = load(state, **TABLE | {"distances_m": [0.01, 0.02, 0.04]})
    assert (mask.phase_rad == PHASES[[1, 0]].numpy()).all()


@pytest.mark.parametrize(
    ("extra", "distances_m", "cause"),
    [
        ([], [0.01, 0.05, 0.01], "contradicts"),
        ([], [0.01, 0.02, 1], "both sides"),
        ([CylindricalLens(SIDE, 0.1, 0, 0.04, 36e-6)], 0.02, "cylindrical lens"),
        ([Lens(SIDE, 0.1, 0.06, 36e-6)], 0.02, "behind the detectors"),
        ([Lens(SIDE, 0.1, 0.04, 36e-6, offset=(1e-4, 0))], 0.02, "no offset"),
        ([AmplitudeModulator(PHASES[0], 0.04, 36e-6)], 0.02, "amplitude mask"),
        ([AmplitudeModulator(PHASES[0].round(), 0.04, 36e-6)], 0.02, "amplitude mask"),
        ([PhaseModulator(PHASES[0], 0.05, 18e-6)], 0.02, "one square pixel size"),
        ([LinearDetector(PHASES, 0.05, 36e-6)], 0.02, "not rectangles"),
    ],
)
def test_torchoptics_networks_that_cannot_be_reproduced(load, extra, distances_m, cause):
    with pytest.raises(LabctlError, match=cause):
        load(System(*modulators(0.01, 0.03), *extra).state_dict(), **TABLE | {"distances_m": distances_m})


def lightridge_state(modules, integrated=False, padding=6):
    size = SIDE + 2 * padding
    if integrated:
        step = math.sqrt(2 / (532e-9 * 0.05)) * 36e-6 * size / (size - 1)
        sine, cosine = fresnel(step * np.arange(-size // 2, size // 2 + 1))
        cells = np.pad(np.diff(cosine + 1j * sine) * (-1) ** np.arange(size), size // 2)
        stored = {"h": np.fft.fft2(np.outer(cells, cells))[None], "comp": np.ones(1, complex)}
    else:
        chirp = np.exp(-1j * math.pi * 532e-9 * 0.05 * np.fft.fftfreq(size, 36e-6) ** 2)
        stored = {"h": np.outer(chirp, chirp)}
    return {
        f"{module}.{key}": torch.as_tensor(value)
        for module, phase in zip(modules, PHASES, strict=False)
        for key, value in {**stored, "phase": phase, "diffractive_layer_raw": phase}.items()
    }


STOCK = ["module.diffractive_layers.0", "module.diffractive_layers.1", "module.last_diffraction"]


@pytest.mark.parametrize(
    ("integrated", "sampling"), [(False, "transfer-function"), (True, "pixel-integrated")]
)
def test_lightridge_method_and_padding_come_from_its_stored_kernel(load, integrated, sampling):
    mask = load(lightridge_state(STOCK, integrated), **TABLE)
    assert (mask.phase_rad == PHASES[:2].numpy()).all()
    assert (mask.geometry.sampling, mask.geometry.padding, mask.geometry.readout) == (
        sampling,
        6,
        "amplitude",
    )


def test_lightridge_with_a_mistyped_distance_is_refused_unless_free_space_is_asked_for(load):
    with pytest.raises(LabctlError, match="stored kernels"):
        load(lightridge_state(STOCK), **TABLE | {"distances_m": 0.052})
    mask = load(lightridge_state(STOCK), **TABLE | {"distances_m": 0.052}, sampling="band-limited")
    assert mask.geometry.sampling == "band-limited"


@pytest.mark.parametrize(("distances_m", "layers"), [([0.05] * 3, 2), ([0.05, 0.05, 0.05, 0], 3)])
def test_lightridge_modules_of_other_names_need_every_distance(load, distances_m, layers):
    state = lightridge_state("012")
    with pytest.raises(LabctlError, match="Give 4 distances if it is a mask, and 3 if not"):
        load(state, **TABLE)
    assert load(state, **TABLE | {"distances_m": distances_m}).geometry.layers == layers


def test_lightridge_codesign_is_refused(load):
    with pytest.raises(LabctlError, match="codesign"):
        load({"0.h": PHASES[0], "0.voltage": PHASES}, **TABLE)


def svetlanna_state(span, layout="net.{}.mask_svtlnn_inner_storage"):
    return {
        f"{layout.format(place)}.{key}": torch.as_tensor(value)
        for place, phase in zip((1, 3, 5), PHASES, strict=True)
        for key, value in {"inner_parameter": phase, "a": span, "b": -1.0}.items()
    }


@pytest.mark.parametrize("prefix", ["", "net.", "model.setup.0."])
@pytest.mark.parametrize("ending", ["storage", "parameter"])
def test_svetlanna_bounds_are_applied(load, prefix, ending):
    state = svetlanna_state(math.tau, prefix + "{}.mask_svtlnn_inner_" + ending)
    state[f"{prefix}0.mask"] = torch.ones(SIDE, SIDE)
    mask = load(state, **TABLE, method="zpasm")
    np.testing.assert_allclose(mask.phase_rad, (math.tau * PHASES.sigmoid() - 1).numpy(), atol=1e-5)
    assert (mask.geometry.sampling, mask.geometry.padding) == ("transfer-function", SIDE // 2)


@pytest.mark.parametrize(
    ("state", "method", "cause"),
    [
        (svetlanna_state(math.tau), None, "Add --method"),
        (svetlanna_state(math.tau), "zpRSC", "--sampling band-limited"),
        (svetlanna_state(255.0), "ASM", "ambiguous units"),
        ({"net.0.mask": PHASES[0].round(), "net.2.mask": PHASES[1]}, "ASM", "aperture"),
    ],
)
def test_svetlanna_refusals(load, state, method, cause):
    with pytest.raises(LabctlError, match=cause):
        load(state, **TABLE, method=method)


@pytest.mark.parametrize("prefix", ["", "net.", "model.setup.0."])
@pytest.mark.parametrize("keys", [None, "*inner_parameter"])
@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("2.mask", PHASES[0].round(), "2.mask belongs to an aperture"),
        ("7.focal_length_svtlnn_inner_storage.inner_parameter", torch.tensor(0.1), "focal_length"),
        ("2.radius", torch.tensor(0.1), "2.radius"),
        ("12.weight", torch.rand(10, 10), "12.weight"),
    ],
)
def test_svetlanna_s_other_elements_are_never_dropped(load, prefix, keys, key, value, cause):
    state = svetlanna_state(math.tau, prefix + "{}.mask_svtlnn_inner_storage") | {prefix + key: value}
    with pytest.raises(LabctlError, match=cause):
        load(state, **TABLE, method="ASM", keys=keys)


def test_svetlanna_s_unsaved_elements_must_be_stated(load):
    state = {key.replace("net.5.", "net.11."): value for key, value in svetlanna_state(math.tau).items()}
    with pytest.raises(LabctlError, match="after layer 2 has 7 elements that were not saved"):
        load(state, **TABLE, method="ASM")
    lenses = [{"after_layer": 2, "distance_m": z, "focal_length_m": 0.1} for z in (0.01, 0.02, 0.03)]
    mask = load(state, **TABLE, method="ASM", lenses=lenses)
    np.testing.assert_allclose(mask.phase_rad, (math.tau * PHASES.sigmoid() - 1).numpy(), atol=1e-5)


def test_a_lens_that_was_saved_is_never_applied_twice(load):
    lens = {"after_layer": 0, "distance_m": 0.05, "focal_length_m": 0.11}
    state = {"net.0.focal_length": torch.tensor(0.1), "net.1.mask": PHASES[0]}
    with pytest.raises(LabctlError, match="another in its place"):
        load(
            state,
            **TABLE | {"distances_m": [0, 0.05]},
            method="ASM",
            units="radians",
            lenses=lens | {"distance_m": 0},
        )
    state = System(*modulators(0.05), Lens(SIDE, 0.1, 0.05, 36e-6)).state_dict()
    with pytest.raises(LabctlError, match="holds its lenses already"):
        load(state, **TABLE, lenses=lens)


def test_lightridge_has_no_lenses(load):
    lens = {"after_layer": 0, "distance_m": 0.01, "focal_length_m": 0.1}
    with pytest.raises(LabctlError, match="cannot have lenses"):
        load(lightridge_state(STOCK), **TABLE, lenses=lens)


def test_anyone_s_own_state_dict(load):
    state = {
        "state_dict": {f"masks.{i}": phase for i, phase in enumerate(PHASES)},
        "optimizer": {0: {"m": PHASES}},
    }
    mask = load(state, **TABLE, units="turns", keys="*masks*")
    np.testing.assert_allclose(mask.phase_rad, math.tau * PHASES.numpy(), atol=1e-6)


def test_a_pickled_model_is_not_loaded(load):
    with pytest.raises(LabctlError, match="state_dict"):
        load(torch.nn.Linear(3, 3), **TABLE)


def test_a_truncated_state_dict(tmp_path):
    torch.save({"phase": PHASES}, tmp_path / "net.pt")
    (tmp_path / "net.pt").write_bytes((tmp_path / "net.pt").read_bytes()[:3000])
    with pytest.raises(LabctlError, match="cut short"):
        import_mask(tmp_path / "net.pt", "net", **TABLE)

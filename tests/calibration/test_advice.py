"""What a calibration says to do at the table, against the simulator's hidden errors and against optics."""

import math
import re

import numpy as np
import pytest

from labctl.devices.bench import Bench
from labctl.devices.bench_file import load_bench
from labctl.devices.config import Registration
from labctl.devices.layout import Layout, Placement
from labctl.diagnostics.advice import table_advice
from labctl.store.calibration import Calibration, CameraFacts, Reference
from labctl.store.sensor_gain import SensorGain
from labctl_calibration.twin.model import Twin
from labctl_drivers.sim import cover_glass
from labctl_drivers.sim.settings import Simulation
from tests.calibration.tables import mounts

SIM = load_bench("sim")
CAMERA = Registration(centre_px=(99.5, 99.5), pixels_per_neuron=1)
FACTS = CameraFacts(
    exposure_s=0.1,
    dark_level=5,
    read_noise_counts=0.5,
    variance_per_count=0.02,
    nonlinearity=0,
    hot_pixels=(),
)
IN_PLACE = (Placement(),) * 4
NUMBER = r"(\d[\d.]*)"


def numbers(advice, pattern):
    """The numbers in the one piece of advice that has `pattern`, where # stands for each."""
    (found,) = filter(None, (re.search(pattern.replace("#", NUMBER), each, re.IGNORECASE) for each in advice))
    return [float(each) for each in found.groups()]


def fitted(planes=IN_PLACE, config=SIM, camera=CAMERA, **parameters):
    """The calibration of a perfect table, apart from what is given."""
    layout = Layout(planes=planes, camera=camera)
    model = Twin(config, layout).fitted().changed(counts=100, **parameters)
    return Calibration(results={"twin": "any"}, layout=layout, model=model)


def curved(*radii_m):
    """The twin's wavefronts for a sphere on each plane: π r² / λR, fitted by Legendre polynomials."""
    places = np.linspace(-1, 1, 2001)
    wavefronts = np.zeros((len(radii_m), 12, 12))
    for plane, radius_m in enumerate(radii_m):
        phase_rad = math.pi * (3.6e-3 * places) ** 2 / (532e-9 * radius_m)
        wavefronts[plane, [2, 0], [0, 2]] = np.polynomial.legendre.legfit(places, phase_rad, 2)[2] / 5**0.5
    return wavefronts.tolist()


def test_a_harsh_table_is_told_what_the_simulator_hid(calibrated):
    with Bench(calibrated) as bench:
        advice = table_advice(calibrated, Calibration.in_use_on(bench))
    first, *layers = mounts(calibrated)
    for number, mount in enumerate(layers, start=1):
        # The camera mirrors the columns.
        down_mm, right_mm = np.subtract(mount.shift_px, first.shift_px) * (0.036, -0.036)
        ways = ["low" if down_mm > 0 else "high", "far right" if right_mm > 0 else "far left"]
        way, length_mm = max(zip(ways, np.abs([down_mm, right_mm]), strict=True), key=lambda pair: pair[1])
        said_mm = numbers(advice, rf"layer {number} is (?:\S+ mm too \w+ and )?# mm too {way}")
        assert said_mm == pytest.approx([length_mm], abs=0.03)
    assert numbers(advice, "stroke is only #π on slm. and #π") == pytest.approx([1.7, 1.7], abs=0.12)
    assert numbers(advice, "Crosstalk .* up to # neuron") == pytest.approx([0.4 * 1.25], abs=0.1)
    assert not re.search(
        "diverges|converges|obliquely|room light|bits|fringes|dust", " ".join(advice).lower()
    )


def test_a_good_table_gets_no_advice():
    assert table_advice(SIM, Calibration()) == ()
    assert table_advice(SIM, fitted(distance_error=[0.005] * 4, wavefront=curved(200, -200, 200, 200))) == ()


def test_a_diverging_beam_is_named_however_the_fit_has_accounted_for_it():
    inf = math.inf
    as_it_is = fitted(wavefront=curved(15, inf, inf, inf))
    # Fresnel's scaling theorem: a collimated beam on smaller planes, nearer together, gives the same frames.
    growths = 1 + 0.2794 * np.arange(5) / 15
    planes = [Placement(scale=1 / growth) for growth in growths[:4]]
    scaled = fitted(planes, distance_error=(1 / (growths[:-1] * growths[1:]) - 1).tolist())
    for calibration in (as_it_is, scaled):
        (advice,) = table_advice(SIM, calibration)
        assert advice.startswith("The beam diverges, with a radius of about 15 m.")
    assert (
        "converges, with a radius of about 8 m"
        in table_advice(SIM, fitted(wavefront=curved(-8, *[inf] * 3)))[0]
    )


def test_nothing_is_said_of_what_frames_cannot_tell():
    """The last distance looks like the last layer's lens, and one layer's defocus like the beam's."""
    inf = math.inf
    assert (
        table_advice(SIM, fitted(distance_error=[0, 0, 0, 0.05], wavefront=curved(inf, inf, inf, 10))) == ()
    )
    single = load_bench("sim-single")
    assert table_advice(single, fitted([Placement()] * 2, single, wavefront=curved(10, 10))) == ()
    assert table_advice(SIM, fitted([Placement(shift=(9, 9), rotation_deg=1)] * 4)) == ()


def test_a_distance_a_backplane_and_a_tilt_are_put_down_to_their_planes():
    share = math.cos(math.radians(10))
    oblique = Placement(scale=(1 + share) / 2, stretch=(1 - share) / (1 + share))
    planes = [Placement(), Placement(), Placement(), oblique]
    wavefront = curved(math.inf, 20, math.inf, math.inf)
    advice = table_advice(SIM, fitted(planes, distance_error=[0, -0.02, 0, 0], wavefront=wavefront))
    assert len(advice) == 3
    assert numbers(advice, "layer 2 is about # mm too near to layer 1") == [5.6]
    assert numbers(advice, "meets layer 3 at roughly #°") == [10]
    across_m = np.linspace(-3.6e-3, 3.6e-3, 200)
    rms_rad = np.std(math.pi * np.add.outer(across_m**2, across_m**2) / (532e-9 * 20))
    assert numbers(advice, "bent by # rad rms at layer 1") == pytest.approx([rms_rad], abs=0.06)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_turn_is_given_as_the_camera_shows_it(mirrored):
    turned = Placement(rotation_deg=1)
    # The top of the plane moves to the left, which is anticlockwise.
    assert (turned.residual @ (-100, 0, 1))[1] < 0
    planes = [Placement(), turned, Placement(), Placement()]
    (advice,) = table_advice(SIM, fitted(planes, camera=CAMERA.changed(flip_rows=mirrored)))
    assert advice.startswith(f"Layer 1 is turned by 1° {'clockwise' if mirrored else 'anticlockwise'}.")


@pytest.mark.parametrize("seed", range(3))
def test_the_simulator_s_fringes_and_dust_are_told_apart(seed):
    def advice_behind(**glass):
        gain = cover_glass.transmission(Simulation(seed=seed, camera=glass), (200, 200), 1)
        gain = gain * np.random.default_rng(seed).normal(1, 0.01, gain.shape)
        return table_advice(SIM, Calibration(sensor_gain=SensorGain.from_array(gain, CAMERA)))

    assert advice_behind(fringe_depth=0.01) == ()
    (fringes,) = advice_behind(fringe_depth=0.12)
    assert numbers([fringes], "±#%, # mm apart") == pytest.approx([12, 25 * 0.036], rel=0.15)
    (dust,) = advice_behind(dust_specks=8)
    assert numbers([dust], "# specks of dust") == pytest.approx([8], abs=2)
    assert numbers(advice_behind(fringe_depth=0.12, dust_specks=8), "# specks") == pytest.approx([8], abs=2)


@pytest.mark.parametrize("flicker", [0, 0.08])
def test_a_table_is_unsteady_only_beyond_its_camera_s_noise(flicker):
    random = np.random.default_rng(0)
    # Two frames of 20,000 bins, each of four pixels.
    light = 6 * (1 + flicker / 2**0.5 * random.standard_normal((2, 20_000, 1)))
    first, again = random.normal(light, np.sqrt(0.5**2 + 0.02 * light), (2, 20_000, 4)).sum(axis=-1)
    repeatability = np.linalg.norm(first - again) / np.linalg.norm(first)
    assert repeatability > 0.06
    reference = Reference(frames=[np.rint(first).astype(int).tolist()], repeatability=repeatability)
    advice = table_advice(SIM, fitted().changed(camera=FACTS, reference=reference))
    if flicker:
        assert numbers(advice, "not steady.* differ by #%") == [8]
    else:
        assert advice == ()


def test_faults_come_in_the_order_of_their_harm():
    camera = FACTS.changed(saturation_level=255, beam_counts=5, room_light_counts=1, longest_exposure_s=0.2)
    planes = [Placement(), Placement(shift=(0, -11)), Placement(), Placement()]
    calibration = fitted(planes, wavefront=curved(15, *[math.inf] * 3), reading_error=0.04).changed(
        camera=camera
    )
    assert [each.split(". ")[0] for each in table_advice(SIM, calibration)] == [
        "The twin misses the detectors' readings by 4.0%",
        "The beam diverges, with a radius of about 15 m",
        "Room light on the sensor is 20% as bright as the beam there",
        "The beam is dim, and fills only 4% of the camera's range in 200 ms",
        "The camera gives only 8 bits",
        "Layer 1 is 0.4 mm too far left",
    ]

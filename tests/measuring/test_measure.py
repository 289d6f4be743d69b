from dataclasses import replace

import numpy as np
import pytest

from labctl import LabctlError
from labctl.api.measuring import deploy, measure
from labctl.devices.bench import Bench
from labctl.learning.datasets import Dataset, Split, load_dataset
from labctl.store.mask import Mask
from labctl.store.measurements import list_measurements, load_measurement
from tests.measuring.tables import LASER_AND_METER, NOISY_CAMERA, mask_for, misfit, small_bench


@pytest.fixture
def mask(tmp_path):
    return mask_for(small_bench(tmp_path).geometry())


@pytest.fixture
def run(tmp_path, mask):
    """Measures on the small ideal table with changes to its bench file."""

    def run(options=(), of=mask, **changes):
        with Bench(small_bench(tmp_path, **changes)) as bench:
            return measure(of, bench, **dict(options))

    return run


def camera(name):
    return {"driver": f"tests.measuring.tables:{name}"}


def with_test_images(mask, images):
    split = Split(images, mask.held_out.test.labels)
    return replace(mask, held_out=replace(mask.held_out, test=split), readings={})


def test_an_ideal_table_reads_what_the_model_does_and_the_record_says_how(run, mask):
    steps = []
    result = run({"progress": lambda *step: steps.append(step)})
    assert misfit(result, mask) < 1e-3
    assert (result.images, result.gap, result.simulated, result.corrections) == (120, 0, True, "none")
    assert result.gap_interval[0] < 0 < result.gap_interval[1]
    assert np.array_equal(result.bench_confusion, np.diag(np.bincount(result.labels, minlength=10)))
    assert result.efficiency == pytest.approx(mask.scores["efficiency"])
    assert result.bench_contrast == pytest.approx(result.sim_contrast, abs=2e-3)
    assert steps[-1] == ("Measuring probe", 120, 120)
    stored = load_measurement(result.id)
    np.testing.assert_equal(vars(stored), vars(result))
    assert stored.mask_hash == mask.content_hash
    assert stored.provenance["identities"]["camera"]["model"] == "simulated camera"
    assert len(stored.provenance["shown"]["slm2"]) == 1


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_all_eight_camera_orientations(run, mask, rotation_deg, flip):
    registration = {"centre_px": [25.5, 29.5], "rotation_deg": rotation_deg, "flip_columns": flip}
    assert misfit(run({"images": 20}, camera={"registration": registration}), mask) < 1e-3


def test_a_camera_at_an_odd_angle_and_pitch(run, mask):
    registration = {"centre_px": [110.2, 105.7], "pixels_per_neuron": 3.3, "rotation_deg": 31}
    fine = {"samples_per_pixel": 5}
    turned = run({"images": 10}, camera={"registration": registration}, simulation=fine)
    straight = run({"images": 10}, simulation=fine)
    difference = turned.bench_readings / 3.3**2 - straight.bench_readings
    assert np.linalg.norm(difference) < 0.02 * np.linalg.norm(straight.bench_readings)


def test_a_folded_flipped_panel_with_its_own_sign_and_stroke(run, mask):
    panel = {"shape_px": [50, 130], "phase_sign": -1, "two_pi_level": 50_000}
    layers = [
        {"slm": "slm1", "left_px": 44 * i, "flip_rows": i == 1, "flip_columns": i > 0} for i in range(3)
    ]
    assert (
        misfit(run({"images": 10}, slms={"slm1": panel}, layers=layers, input={"flip_rows": True}), mask)
        < 1e-3
    )


@pytest.mark.parametrize(
    ("plane", "panel"),
    [
        ({"level_sets": "intensity"}, {"bits": 8}),
        ({"kind": "dmd"}, {"bits": 1, "pitch_um": 9}),
        ({"kind": "phase"}, {"bits": 8, "pitch_um": 9, "two_pi_level": 220}),
    ],
)
def test_each_kind_of_input_gives_the_models_light(run, mask, plane, panel):
    result = run({"images": 20}, input=plane, slms={"input": {"shape_px": [200, 200], **panel}})
    assert misfit(result, mask) < 0.06


def test_a_printed_layer_must_be_the_masks_own(run, mask, tmp_path):
    np.save(tmp_path / "print.npy", mask.phase_rad[1])

    def printed(layer_hash):
        layers = [{"slm": "slm1"}, {"fixed": layer_hash}, {"slm": "slm3"}]
        return run({"images": 10}, layers=layers, simulation={"printed_phases": "print.npy"})

    assert misfit(printed(mask.layer_hash(1).upper()), mask) < 1e-3
    np.save(tmp_path / "print.npy", mask.phase_rad[0])
    with pytest.raises(LabctlError, match=f"Layer 2 .* printed .* is {mask.layer_hash(1)}"):
        printed(mask.layer_hash(0))


def test_detectors_of_amplitude(run, mask):
    other = mask_for(mask.geometry.changed(readout="amplitude"))
    result = run({"images": 20}, of=other)
    assert misfit(result, other) < 2e-3
    as_intensity = mask.readings["test"][result.image_indices]
    assert misfit(replace(result, sim_readings=as_intensity), other) > 2e-2


@pytest.mark.parametrize("shutter", [True, False])
def test_dark_level_and_hot_pixels_are_taken_off(run, tmp_path, mask, shutter):
    config = small_bench(tmp_path, camera=camera("HotAndUneven"))
    with Bench(config if shutter else config.changed(shutter=None)) as bench:
        result = measure(mask, bench, images=20)
    ratios = result.bench_readings.sum(axis=0) / run({"images": 20}).bench_readings.sum(axis=0)
    assert ratios[1:] == pytest.approx(1, abs=1e-3)
    # The stuck pixel is one of 16, and only its own light is missing.
    assert 0.8 < ratios[0] < 1
    assert result.retaken_images == 0
    assert result.provenance["dark"] == ("shutter" if shutter else "dark input")


def test_the_meter_takes_out_laser_drift(run, mask):
    drifting = {
        "simulation": {"light": {"drift": 0.3, "drift_period_s": 4}},
        "slms": {"input": {"settle_ms": 50}},
    }
    assert misfit(run(**drifting, **LASER_AND_METER), mask) < 1e-2
    assert misfit(run(**drifting), mask) > 0.1


@pytest.mark.parametrize("driver", ["LeftAligned", "PowersOfTwo"])
def test_images_brighter_than_any_validation_image_are_taken_again(run, mask, driver):
    validation = Split(mask.held_out.validation.images // 3, mask.held_out.validation.labels)
    dim = replace(mask, held_out=replace(mask.held_out, validation=validation))
    result = run(of=dim, camera=camera(driver), simulation={"camera": {"bits": 12}})
    assert 10 < result.retaken_images == np.count_nonzero(result.exposures_s < result.exposure_s * 0.9)
    assert misfit(result, mask) < 3e-3


def test_test_images_do_not_set_the_exposure(run, mask):
    fainter = with_test_images(mask, mask.held_out.test.images // 2)
    assert run({"images": 10}, of=fainter).exposure_s == run({"images": 10}).exposure_s


def test_faint_images_are_taken_for_longer_and_blank_ones_are_let_be(run, mask):
    images = mask.held_out.test.images.copy()
    images[:5] //= 40
    images[5:25] = 0
    result = run(of=with_test_images(mask, images), simulation={"camera": NOISY_CAMERA})
    assert set(result.image_indices[result.exposures_s > 2 * result.exposure_s]) == set(range(5))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"simulation": {"light": {"photons_per_pixel_s": 1e12}, "camera": {"shortest_exposure_ms": 1}}},
            "saturate",
        ),
        ({"simulation": {"light": {"photons_per_pixel_s": 1e-3}}}, "too dark"),
        ({"simulation": {"light": {"photons_per_pixel_s": 1e-3}, "camera": NOISY_CAMERA}}, "too dark"),
        ({"camera": camera("ClipsEarly"), "simulation": {"camera": {"bits": 12}}}, "do not follow"),
        ({"camera": camera("IgnoresExposure")}, "do not follow"),
        ({"simulation": {"camera": {"shape_px": [48, 30]}}}, "off the 48 x 30 sensor"),
    ],
)
def test_a_camera_that_cannot_be_believed_gives_no_accuracy(run, changes, cause):
    with pytest.raises(LabctlError, match=cause):
        run(**changes)
    assert list_measurements() == []


def test_a_typed_exposure_is_used_unless_it_saturates(run):
    assert run({"exposure_s": 1e-3}).exposure_s == 1e-3
    with pytest.raises(LabctlError, match="saturate"):
        run({"exposure_s": 5})


def test_many_unreadable_images_are_refused(run, mask):
    with pytest.raises(LabctlError, match="too dark"):
        run(of=with_test_images(mask, mask.held_out.test.images // 200), simulation={"camera": NOISY_CAMERA})


def test_light_lost_on_the_way_is_refused(tmp_path, mask):
    with Bench(small_bench(tmp_path, simulation={"camera": NOISY_CAMERA}, **LASER_AND_METER)) as bench:
        bench.shutter.set_open(True)
        with pytest.raises(LabctlError, match="light was lost"):
            measure(mask, bench, progress=lambda stage, done, total: done and bench.laser.set_emission(False))
        assert not bench.shutter.is_open()


def test_light_that_comes_back_is_made_good(tmp_path, mask):
    with Bench(small_bench(tmp_path, simulation={"camera": NOISY_CAMERA}, **LASER_AND_METER)) as bench:

        def interfere(stage, done, total):
            if done in (1, total):
                bench.laser.set_emission(done == total)

        result = measure(mask, bench, progress=interfere)
    assert result.provenance["checks"]["doubted_images"] > 100
    assert misfit(result, mask) < 0.02


def test_a_laser_that_is_off_stays_off(tmp_path, mask):
    with Bench(small_bench(tmp_path, **LASER_AND_METER)) as bench:
        bench.laser.set_emission(False)
        with pytest.raises(LabctlError, match=r"laser is off.*labctl laser on --bench .*table\.toml"):
            measure(mask, bench)
        assert not bench.laser.is_emitting()
        assert bench.status().label is None


def test_a_simulated_camera_needs_no_registration(tmp_path, mask):
    config = small_bench(tmp_path, simulation={"camera": {"shape_px": [50, 46]}})
    with Bench(config.changed(camera={"driver": "sim-camera"})) as bench:
        assert misfit(measure(mask, bench, images=10), mask) < 1e-3


def test_a_real_bench_needs_a_service_and_a_registration_but_deploy_still_shows(tmp_path, mask):
    config = small_bench(tmp_path)
    slms = {name: slm.model_dump() | camera("Inert") for name, slm in config.slms.items()}
    real = config.changed(camera=camera("Inert"), slms=slms, shutter=None, simulation=None)
    with pytest.raises(LabctlError, match="labctl serve --bench"):
        measure(mask, real)
    with Bench(real) as bench:
        with pytest.raises(LabctlError, match=r"camera\.registration"):
            measure(mask, bench)
        with pytest.raises(LabctlError, match=r"was shown, but could not be checked.*camera\.registration"):
            deploy(mask, bench)
        assert bench.status().label == "probe"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wavelength_nm": 633}, "wavelength 532 nm against the bench's 633 nm"),
        ({"neuron_pitch_um": 72}, "pitch 36 µm against the bench's 72 µm"),
        ({"neurons": [40, 41]}, "size 40 x 40 neurons against the bench's 40 x 41"),
        ({"distances_mm": [56, 56, 57, 56]}, "against the bench's 56, 56, 57, 56 mm"),
        ({"layers": [{"slm": "slm1"}], "distances_mm": [56, 56]}, "layer count 3 against the bench's 1"),
    ],
)
@pytest.mark.parametrize("command", [deploy, measure])
def test_a_mask_for_another_table_is_refused_with_the_remedy(tmp_path, mask, command, changes, cause):
    remedy = r"labctl train --dataset demo --recipe roughness --name probe-retrained --bench .*table\.toml"
    with pytest.raises(LabctlError, match=f"{cause}.*{remedy}"):
        command(mask, small_bench(tmp_path, **changes))


def test_repeats_differ_and_reruns_agree(run):
    noisy = {"camera": NOISY_CAMERA}
    first, rerun, repeat, other = (
        run({"acquisition_id": name, "images": 10}, simulation=noisy).bench_readings
        for name in ("a", "a", "", "")
    )
    assert np.array_equal(first, rerun)
    assert not np.array_equal(repeat, other)


def test_a_sample_is_seeded_and_stratified(run, mask):
    first, again, other = (run({"images": 30, "seed": seed}) for seed in (0, 0, 1))
    assert list(first.image_indices) == list(again.image_indices) != list(other.image_indices)
    shares = np.bincount(mask.held_out.test.labels, minlength=10) / 4
    assert np.abs(np.bincount(first.labels, minlength=10) - shares).max() <= 1
    assert run({"images": "all"}).images == 120


def test_images_that_the_mask_was_trained_on_are_never_counted(run, mask):
    demo = load_dataset("demo")

    def mixed(trained):
        parts = demo.train.take(slice(trained)), demo.test.take(slice(100 - trained))
        test = Split(
            *(np.concatenate([getattr(part, key) for part in parts]) for key in ("images", "labels"))
        )
        return Dataset("mixed", demo.class_names, demo.train, demo.validation, test)

    result = run({"dataset": mixed(3)})
    assert (result.images, result.excluded_images, result.image_indices.min()) == (97, 3, 3)
    assert result.agreement > 0.98
    with pytest.raises(LabctlError, match="trained or tuned on 90 of the 100 test images"):
        run({"dataset": mixed(90)})
    with pytest.raises(LabctlError, match="3 classes, but mask probe has detectors for 10"):
        run({"dataset": replace(mixed(0), class_names=("a", "b", "c"))})


def test_a_mask_with_no_images(tmp_path, mask):
    bare = Mask("bare", mask.phase_rad, mask.geometry)
    with Bench(small_bench(tmp_path)) as bench:
        with pytest.raises(LabctlError, match="--dataset"):
            measure(bare, bench)
        assert measure(bare, bench, "demo", 30).agreement == 1
        check = deploy(bare, bench)
    assert "demo digits" in check.provenance["dataset_notes"][-1]
    assert (check.id, len(list_measurements())) == (None, 1)


def test_deploy_checks_validation_images_and_gives_a_picture(tmp_path, mask):
    with Bench(small_bench(tmp_path)) as bench:
        result = deploy(mask, bench)
    assert (result.split, result.images) == ("validation", 40)
    assert misfit(result, mask) < 1e-3
    assert np.ptp(np.angle(np.exp(1j * (result.displayed_phase_rad - mask.phase_rad))[0])) < 1e-3
    example = result.example
    boxes = [(corners + 0.5).round().astype(int) for corners in example.detector_corners_px]
    sums = [example.counts[box[0, 0] : box[2, 0], box[0, 1] : box[2, 1]].sum() for box in boxes]
    assert sums == pytest.approx(result.bench_readings[0] * result.exposure_s, rel=1e-5)


def test_deploy_at_the_longest_exposure(tmp_path, mask):
    dim = {"light": {"photons_per_pixel_s": 1e4}, "camera": {"longest_exposure_ms": 100}}
    with Bench(small_bench(tmp_path, simulation=dim)) as bench:
        assert deploy(mask, bench, images=10).exposure_s == 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"images": 0}, "1 or more"),
        ({"images": "ten"}, "1 or more"),
        ({"seed": -1}, "seed"),
        ({"exposure_s": float("nan")}, "exposure"),
        ({"corrections": "respons"}, "Did you mean response"),
        ({"corrections": "registration"}, "no registration calibration"),
    ],
)
def test_bad_options_are_refused(run, options, cause):
    with pytest.raises(LabctlError, match=cause):
        run(options)

"""Made-up measurements, for testing the store without a bench."""

from dataclasses import fields

import numpy as np

from labctl.store.measurement import Measurement, MeasurementSummary


def record(seed=0, images=20, **changes):
    """Records of one size share their images and model readings, as those of one mask do."""
    shared, own = np.random.default_rng(images), np.random.default_rng(seed)
    makers = {int: lambda: int(own.integers(1000)), float: own.random, str: lambda: "text"}
    values = {
        field.name: makers[field.type]() for field in fields(MeasurementSummary) if field.type in makers
    }
    values |= {
        "taken_at": "2026-01-02T03:04:05+00:00",
        "simulated": True,
        "adapted": False,
        "calibration": None,
        "drift": None,
        "sim_contrast": own.random(),
        "bench_contrast": own.random(),
        "bench_signal_counts_per_s": own.random(),
        "exposure_s": own.random(),
        "split": "test",
        "images": images,
        "gap_interval": (0.1, 0.2),
        "class_names": tuple("0123456789"),
        "provenance": {"bench": {"name": "tablé"}, "sample_seed": 0},
        "image_indices": shared.permutation(images),
        "labels": shared.integers(0, 10, images),
        "sim_readings": shared.random((images, 10), np.float32),
        "bench_readings": own.random((images, 10), np.float32),
        "exposures_s": np.full(images, 0.01, np.float32),
        "powers_w": own.random(images, np.float32),
    }
    return Measurement(**values | changes)

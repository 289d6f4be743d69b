"""The store at the size that a long campaign reaches."""

import tracemalloc

import numpy as np

from labctl.store.measurements import database_path, list_measurements, load_measurement, save_measurement
from tests.measuring.records import record


def test_ten_thousand_measurements_of_a_thousand_images():
    for seed in range(10_000):
        save_measurement(record(seed, images=1000))
    assert database_path().stat().st_size < 550e6

    tracemalloc.start()
    listed = list_measurements()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert [entry.id for entry in listed] == list(range(1, 10_001))
    assert peak_bytes < 100e6
    for seed in (0, 4321, 9999):
        assert np.array_equal(load_measurement(seed + 1).bench_readings, record(seed, 1000).bench_readings)
    database_path().unlink()

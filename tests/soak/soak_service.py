import gc
import logging
import threading

import psutil

from tests.service.cycles import run_cycles
from tests.service.fakes import Table


def test_100_000_faulty_cycles_keep_every_frame_with_its_pattern_in_flat_memory(tmp_path, monkeypatch):
    # pytest would keep every logged fault, with its traceback.
    monkeypatch.setattr(logging.getLogger("labctl"), "disabled", True)
    samples = {}

    def sample(done):
        if done // 10_000 not in samples:
            gc.collect()
            samples[done // 10_000] = (psutil.Process().memory_info().rss, threading.active_count())

    faults = run_cycles(Table(tmp_path / "table"), 100_000, 0.002, sample)
    print(dict(faults), {step * 10_000: (rss >> 20, threads) for step, (rss, threads) in samples.items()})
    assert min(faults[kind] for kind in ("camera", "panel", "lose", "delay", "double")) > 0
    # Client and service share this process, so both are counted.
    assert samples[10][0] - samples[2][0] < 4 << 20
    assert samples[10][1] <= samples[2][1] + 3

import gc
import logging
import sys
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
            resident_mb = psutil.Process().memory_info().rss >> 20
            samples[done // 10_000] = (sys.getallocatedblocks(), resident_mb, threading.active_count())

    faults = run_cycles(Table(tmp_path / "table"), 100_000, 0.002, sample)
    print(dict(faults), samples)
    assert min(faults[kind] for kind in ("camera", "panel", "lose", "delay", "double")) > 0
    # Client and service share this process, so both are counted.
    blocks, resident_mb, threads = (last - early for early, last in zip(samples[2], samples[10], strict=True))
    # One object kept for each cycle would add 80,000 blocks, and each frame kept, 80 MB. The resident size
    # also counts the allocator's freed space, which creeps up a few megabytes before it levels off.
    assert blocks < 5000
    assert resident_mb < 12
    assert threads <= 3

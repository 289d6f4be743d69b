"""Many cycles over the wire, while devices and the network fail at random."""

import itertools
import random
from collections import Counter
from contextlib import closing

from labctl.devices.protocols import DeviceError
from labctl.service.client import RemoteBench
from labctl.service.hosting import serve_bench
from tests.service.fakes import mask, number_in, numbered
from tests.service.relay import relay


def run_cycles(table, count, fault_rate, on_batch=lambda done: None):
    """Checks every frame that reaches the client, even of a batch that then fails. Returns the faults met."""
    rate = f"options.fault_rate = {fault_rate}"
    config = table.write(
        *(f"{device}.{rate}" for device in ("slms.panel", "camera", "shutter", "laser")),
        "camera.timeout_s = 0.3",
        "service.timeout_s = 30",
    )
    faults, network, sizes = Counter(), random.Random(0), random.Random(1)

    def fate(header):
        if network.random() < 5 * fault_rate and header["body"].get("op") != "release":
            fault = network.choice(["lose", "delay", "double", "double", "double"])
            faults[fault] += 1
            return fault
        return None

    with (
        serve_bench(config) as address,
        relay(address, fate) as target,
        closing(RemoteBench(config, target)) as bench,
    ):
        mask_id = bench.upload(mask())
        done, sequence, shown, numbers = 0, 0, False, itertools.count()
        while done < count:
            batch = list(itertools.islice(numbers, sizes.randint(1, 300)))
            name = f"from {batch[0]}"
            try:
                if not shown:
                    bench.show([mask_id])
                    shown = True
                bench.shutter.set_open(True)
                frames = bench.acquire(map(numbered, batch), 0.001, acquisition_id=name)
                for index, (number, frame) in enumerate(zip(batch, frames, strict=True)):
                    assert number_in(frame) == number
                    assert (frame.counts[:, 16:] == 7).all()
                    assert frame.shown == {"panel": (mask_id, f"{name}/{index}")}
                    assert frame.sequence > sequence
                    done, sequence = done + 1, frame.sequence
            except DeviceError as error:
                faults[str(error).split(":")[0]] += 1
            on_batch(done)
    assert not table.shutter_open
    return faults

"""Small simulated tables as `labctl init` writes them, and short trainings for them."""

from dataclasses import replace
from functools import cache

import labctl
from labctl.devices.bench_file import load_bench
from labctl.devices.new_bench import write_bench_file


def small_table(folder, layout, **options):
    path = folder / f"{layout}.toml"
    write_bench_file(path, layout=layout, simulated=True, neurons=32, **options)
    return load_bench(path)


@cache
def few_digits():
    demo = labctl.load_dataset("demo")
    splits = {}
    for name, count in (("train", 400), ("validation", 40), ("test", 100)):
        split = getattr(demo, name)
        splits[name] = split.take(split.sample_indices(count))
    return replace(demo, **splits)


def train_briefly(name, config, **geometry):
    return labctl.train(
        few_digits(), "quick", name=name, bench=config, steps=5, basis_size=(8, 8), **geometry
    )

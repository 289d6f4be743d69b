"""The origin of a mask that has been adapted to some table."""

from labctl.store.origin import AdaptedOrigin

ADAPTED = AdaptedOrigin(
    parent="p",
    parent_hash="0",
    bench="b",
    simulated=True,
    calibration="c",
    table="t",
    placements=(),
    seed=0,
    effort=1,
)

"""The geometry of an imported mask, from its files, the user's settings and a bench."""

from typing import Any

import numpy as np

from labctl.array_files import reading
from labctl.devices.config import BenchConfig
from labctl.errors import LabctlError
from labctl.exchange.import_settings import ImportSettings
from labctl.exchange.mask_npz import GEOMETRY_KEYS
from labctl.exchange.mask_source import MaskSource
from labctl.exchange.peers import Peer
from labctl.optics.geometry import Geometry, default_detectors
from labctl.optics.heads import DEFAULT_HEAD, HEADS
from labctl.optics.printing import NEW_PRINT
from labctl.optics.system import OpticalSystem

EXAMPLES = {"wavelength_m": "532e-9", "pitch_m": "36e-6", "distances_m": "0.2794", "detectors": "default"}
# The default detectors are laid out for this many classes where nothing says otherwise.
DEFAULT_CLASSES = 10
# A bench's `levels` is not among these, since phases from elsewhere were not trained for its panels.
TABLE_KEYS = (
    "lenses",
    "irises",
    "plane_pitches_m",
    "plane_shapes",
    "incidence_deg",
    "carrier_periods_m",
    "absorption_per_rad",
)


def geometry_of(
    source: MaskSource,
    shape: tuple[int, ...],
    settings: ImportSettings,
    bench: BenchConfig | None,
    classes: int | None,
) -> Geometry:
    """Returns the geometry of a mask whose phases have the shape (passes x layers, rows, columns).

    What the user states in `settings` wins over what the `source` holds, and the `bench` supplies what is
    left. The default detectors are laid out for `classes`, if a dataset tells how many there are.

    Raises:
        LabctlError: A setting is missing, or contradicts the files or the bench.
    """
    layers, rows, columns = shape
    values: dict[str, Any] = {}
    if bench is not None:
        if (rows, columns) != bench.neurons:
            raise LabctlError(
                f"{source.label} has layers of {(rows, columns)}, but bench {bench.name} has {bench.neurons} "
                "neurons. For pictures of its whole panels, use --units panel."
            )
        values = _of_bench(bench)
    for stated in (
        source.extras.geometry,
        source.peer.geometry if source.peer else {},
        settings.geometry_values(),
    ):
        _require_one_pitch(source, values, stated)
        values |= stated
    _require_complete(source, values)

    values["shape"] = (rows, columns)
    passes = values.get("passes", 1)
    if layers % passes:
        raise LabctlError(f"{source.label} has {layers} layers, which {passes} passes cannot share equally.")
    values["distances_m"] = _distance_for_each_hop(source, values["distances_m"], layers // passes)
    values |= _of_head(source, values, classes)
    geometry = Geometry.parse(values, source.label)
    if source.peer is not None:
        geometry = _as_peer_propagates(source.peer, geometry, settings)
    elif settings.method:
        raise LabctlError(
            f"{source.label} is not another simulator's state dict, so --method does not apply. Leave it "
            "out, or give --propagation, --sampling and --padding."
        )
    # It raises for hops that no model could be built of.
    OpticalSystem.of(geometry).paraxial_hops()
    return geometry


def _of_bench(bench: BenchConfig) -> dict[str, Any]:
    geometry = bench.geometry()
    values = geometry.model_dump(include={*GEOMETRY_KEYS, *TABLE_KEYS})
    values["detectors"] = ()
    if geometry.prints:
        values["prints"] = [NEW_PRINT if name else None for name in geometry.prints]
    return values


def _require_one_pitch(source: MaskSource, values: dict[str, Any], stated: dict[str, Any]) -> None:
    """Refuses a new `pitch_m` that the planes' own pitches would silently overrule."""
    if not values.get("plane_pitches_m") or "plane_pitches_m" in stated or "pitch_m" not in stated:
        return
    if not np.allclose(stated["pitch_m"], values["pitch_m"], rtol=1e-6, atol=0):
        raise LabctlError(
            f"{source.label}: the planes have their own pitches, {list(values['plane_pitches_m'])} m, so a "
            "pitch_m would have no effect. Give plane_pitches_m in the --geometry file."
        )


def _of_head(source: MaskSource, values: dict[str, Any], classes: int | None) -> dict[str, Any]:
    """Returns the detectors and the `class_count`, where they are needed and nothing states them."""
    head = values.get("head", DEFAULT_HEAD.name)
    bias = dict(source.electronics).get("head_bias")
    if bias is not None:
        classes = bias.size
    classes = values.get("class_count") or classes or DEFAULT_CLASSES
    found: dict[str, Any] = {}
    # `Geometry` refuses a head of another name.
    if head in HEADS and HEADS[head].detectors_a_class is None:
        found["class_count"] = classes
    if head in HEADS and not values["detectors"]:
        found["detectors"] = default_detectors(values["shape"], classes, head)
    return found


def _require_complete(source: MaskSource, values: dict[str, Any]) -> None:
    missing = [key for key in GEOMETRY_KEYS if key not in values]
    if missing:
        options = " ".join(f"--{key.replace('_', '-')} {EXAMPLES[key]}" for key in missing)
        raise LabctlError(
            f"{source.label} does not give its {', '.join(missing)}. Add --geometry FILE.toml, --bench, "
            f"or options such as: {options}"
        )


def _distance_for_each_hop(source: MaskSource, given: Any, layers: int) -> list[float]:
    distances_m: list[float] = np.ravel(given).tolist()
    if len(distances_m) == 1:
        return distances_m * (layers + 1)
    if len(distances_m) != layers + 1:
        raise LabctlError(
            f"{source.label} has {layers} layers in a pass, which need {layers + 1} distances, not "
            f"{len(distances_m)}. Give 0 where the input lies on the first mask, or the detectors on the "
            "last."
        )
    return distances_m


def _as_peer_propagates(peer: Peer, geometry: Geometry, settings: ImportSettings) -> Geometry:
    with reading(peer.path, f"a state dict that {peer.name} wrote"):
        geometry = peer.completed(geometry)
    stated = settings.geometry_values()
    if "sampling" in stated:
        return geometry
    with reading(peer.path, f"a state dict that {peer.name} wrote"):
        found = peer.discretisation(geometry)
    for key in found.keys() & stated.keys():
        found[key] = stated[key]
    return geometry.changed(str(peer.path), **found)

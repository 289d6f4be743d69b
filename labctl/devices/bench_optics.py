"""The optical system that a bench file describes."""

from labctl.devices.config import BenchConfig, FixedLayer
from labctl.optics.elements.free_space import FreeSpace
from labctl.optics.heads import DEFAULT_HEAD
from labctl.optics.system import Hop, InputPlane, LayerPlane, OpticalSystem, OutputPlane


def bench_system(config: BenchConfig) -> OpticalSystem:
    """Returns a bench's planes and hops in SI units. A printed layer is a plane like any other."""
    shape = config.neurons
    pitch_m = config.neuron_pitch_um / 1e6
    layers = []
    for layer in config.layers:
        print_hash = layer.fixed.lower() if isinstance(layer, FixedLayer) else None
        layers.append(LayerPlane(shape, pitch_m, print_hash))
    return OpticalSystem(
        wavelength_m=config.wavelength_nm / 1e9,
        input=InputPlane(shape, pitch_m),
        layers=tuple(layers),
        output=OutputPlane(shape, pitch_m),
        hops=tuple(Hop((FreeSpace(distance_mm / 1e3),)) for distance_mm in config.distances_mm),
        head=DEFAULT_HEAD,
        is_linear=True,
    )

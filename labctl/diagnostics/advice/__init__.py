"""What a calibration has found to be wrong with a table, in a lab's words, and what to do about it."""

from labctl.devices.config import BenchConfig
from labctl.devices.print_advice import print_advice
from labctl.diagnostics.advice.camera import camera_advice, gain_advice
from labctl.diagnostics.advice.item import Advice
from labctl.diagnostics.advice.mounts import mount_advice, tilt_advice
from labctl.diagnostics.advice.panels import pixel_advice, stroke_advice
from labctl.diagnostics.advice.twin import steadiness_advice, twin_advice
from labctl.diagnostics.advice.wavefronts import wavefront_advice
from labctl.store.calibration import Calibration


def table_advice(config: BenchConfig, calibration: Calibration) -> tuple[str, ...]:
    """Returns a few sentences for each kind of fault that is worth mending, and none for a good table.

    Prints that are out of line come first, and then what the twin has not learned. Then come the faults
    that only an adapted mask makes up for, those that add noise, and last those that are corrected for every
    mask. Within each group, the fault that is farthest beyond its tolerance comes first.

    Args:
        config: The bench's settings, as its file has them.
        calibration: Its calibration. A step that has not run gives no advice.
    """
    found: list[Advice] = []
    if calibration.camera:
        found += camera_advice(config, calibration.camera)
    if calibration.layout:
        found += mount_advice(config, calibration.layout)
    if "response" in calibration.results:
        found += stroke_advice(config, calibration.responses)
    if "twin" in calibration.results and calibration.layout and calibration.model:
        found += tilt_advice(config, calibration.layout)
        found += wavefront_advice(config, calibration.layout, calibration.model)
        found += pixel_advice(config, calibration.model)
        found += twin_advice(config, calibration.model)
    if calibration.reference and calibration.camera and calibration.layout:
        pixels_per_neuron = calibration.layout.camera.pixels_per_neuron
        found += steadiness_advice(calibration.reference, calibration.camera, pixels_per_neuron)
    if calibration.sensor_gain:
        found += gain_advice(config, calibration.sensor_gain)
    found.sort(key=lambda advice: (advice.harm, -advice.excess))
    return (*print_advice(config, calibration.layout), *(advice.text for advice in found))

"""How many frames pass before a pattern shows in the camera's picture."""

from labctl.acquire.beam import PlainBeam
from labctl.acquire.imager import MAX_LAG, Imager, Picture
from labctl.acquire.planes import plate_patterns
from labctl.devices.control import Pattern, Timing


def flushed_timing(imager: Imager) -> Timing:
    """Returns a timing that outlasts twice the expected lag, so that a longer one is still seen as a lag."""
    return imager.patient.changed(discard_frames=imager.patient.discard_frames + MAX_LAG)


def measure_lag(beam: PlainBeam, plane: int) -> int | None:
    """Returns a plane's lag in frames, or None if its patterns never reach the camera.

    The pattern is sent again with each frame, so this is the lag of the camera and the plane's SLM together.
    It is the longer of those of a change and of the change back. The plane is left flat.
    """
    imager = beam.imager
    flushed = flushed_timing(imager)
    flat = beam.flat(plane)
    marked = plate_patterns(beam, plane)[0]

    def settled_picture(pattern: Pattern) -> Picture:
        pattern_id = imager.bench.upload(pattern)
        for _ in range(flushed.discard_frames + 1):
            imager.bench.show([pattern_id])
        return beam.take([None], flushed)[0]

    def frames_until(pattern: Pattern, wanted: Picture, before: Picture) -> int:
        unflushed = imager.patient.changed(discard_frames=0)
        for late in range(flushed.discard_frames + 1):
            (picture,) = beam.take([pattern], unflushed)
            if beam.change(picture, wanted) < beam.change(picture, before):
                return late
        return flushed.discard_frames + 1

    marked_picture = settled_picture(marked)
    flat_picture = settled_picture(flat)
    if not beam.differ(marked_picture, flat_picture):
        return None
    forth = frames_until(marked, marked_picture, flat_picture)
    back = frames_until(flat, flat_picture, marked_picture)
    return max(forth, back)

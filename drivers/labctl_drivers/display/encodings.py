"""The colour that a video signal must carry for each of a panel's levels."""

from itertools import product

from labctl.devices.protocols import DeviceError

RgbColour = tuple[int, int, int]


def palette(encoding: str, bits: int) -> list[RgbColour]:
    """Returns red, green and blue, each from 0 to 255, for every level of a panel in turn.

    Args:
        encoding: "grey" or "santec".
        bits: The panel's depth.

    Raises:
        DeviceError: The encoding cannot carry that depth.
    """
    if encoding == "santec" and bits == 10:
        # A level's top three bits go in red, the next three in green and the last four in blue, each at the
        # top of its byte. So blue changes fastest.
        return list(product(range(0, 256, 32), range(0, 256, 32), range(0, 256, 16)))
    if encoding == "grey" and bits in (1, 8):
        # Equal channels suit whichever one the panel reads. A DMD's "on" fills every bit plane.
        return [(grey, grey, grey) for grey in ((0, 255) if bits == 1 else range(256))]
    raise DeviceError(
        f'The encoding "{encoding}" cannot carry {bits} bits.'
        ' "grey" carries 8, or 1 for a DMD; "santec" carries 10.'
    )

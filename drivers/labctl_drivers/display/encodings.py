"""The colour that a video signal must carry for each of a panel's levels."""

from labctl.devices.protocols import DeviceError

Colour = tuple[int, int, int]


def palette(encoding: str, bits: int) -> list[Colour]:
    if encoding == "santec" and bits == 10:
        # From the top of each byte down: three bits in red, three in green and four in blue.
        return [(level >> 7 << 5, (level >> 4 & 7) << 5, (level & 15) << 4) for level in range(1024)]
    if encoding == "grey" and bits in (1, 8):
        # Equal channels suit whichever one the panel reads. A DMD's "on" fills every bit plane.
        return [(grey, grey, grey) for grey in ((0, 255) if bits == 1 else range(256))]
    raise DeviceError(
        f'The encoding "{encoding}" cannot carry {bits} bits.'
        ' "grey" carries 8, or 1 for a DMD; "santec" carries 10.'
    )

"""IDX, the file format of MNIST and its relatives."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl.errors import LabctlError

UNSIGNED_BYTES = b"\0\0\x08"
MAX_IDX_BYTES = 1 << 30
CHUNK_BYTES = 1 << 18


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Returns the bytes of an IDX file, gzipped or not, in the shape that its header gives.

    Raises LabctlError if the file is damaged, cut short or over MAX_IDX_BYTES.
    """
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            magic, axes = struct.unpack("3sB", file.read(4))
            shape = struct.unpack(f">{axes}I", file.read(4 * axes))
            if magic != UNSIGNED_BYTES or not axes or math.prod(shape) > MAX_IDX_BYTES:
                raise ValueError("it has no IDX header")
            values = np.empty(math.prod(shape), np.uint8)
            # In chunks, since gzip would otherwise hold a second copy of the whole.
            size = 0
            for start in range(0, values.size, CHUNK_BYTES):
                size += file.readinto(values.data[start : start + CHUNK_BYTES])
            if size != values.size or file.read(1):
                raise ValueError("its length differs from what its header says")
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error, ValueError) as error:
        raise LabctlError(f"{path} is damaged or cut short ({error}). Replace it or delete it.") from error
    return values.reshape(shape)

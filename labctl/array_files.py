"""Arrays and pictures from users' files: never unpickled, limited in size, and refused in one line."""

import math
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from labctl.errors import LabctlError
from labctl.optics.geometry import MAX_SIDE

if TYPE_CHECKING:
    from PIL.Image import Image

Array = NDArray[Any]
Floats = NDArray[np.float64]
Shape = tuple[int, ...]

MAX_ARRAY_BYTES = 4_000_000_000
MAX_PICTURE_PIXELS = 50_000_000
PICTURE_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "GIF", "WEBP", "PPM")
LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".pgm")
PICTURE_SUFFIXES = (*LOSSLESS_SUFFIXES, ".jpg", ".jpeg", ".jfif", ".gif", ".webp", ".ppm", ".pbm")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns any failure to read `path` inside the block into a LabctlError of one line.

    `kind` says what the file should be, such as "a picture". Decoders meet a damaged file with almost any
    exception, so all of them are caught.
    """
    try:
        yield
    except LabctlError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise LabctlError(f"Cannot read {path}: {error.strerror}.") from error
    except MemoryError as error:
        raise LabctlError(f"There is not enough memory to read {path}.") from error
    except Exception as error:
        if "Object arrays" in str(error):
            raise LabctlError(
                f"{path} holds Python objects, which are not loaded because that can run code. "
                "Save plain arrays of numbers or text."
            ) from error
        raise LabctlError(f"{path} is cut short, damaged or not {kind}.") from error


def require_size(path: Path, size_bytes: int) -> None:
    """Raises LabctlError if the data in `path`, which takes `size_bytes` unpacked, is over the limit."""
    if size_bytes > MAX_ARRAY_BYTES:
        raise LabctlError(f"{path} holds {size_bytes:,} bytes of data; the limit is {MAX_ARRAY_BYTES:,}.")


def require_pixels(path: Path, rows: int, columns: int) -> None:
    """Raises LabctlError if one image in `path`, of this size, has more than MAX_PICTURE_PIXELS pixels."""
    if rows * columns > MAX_PICTURE_PIXELS:
        raise LabctlError(
            f"{path} holds an image of {rows:,} x {columns:,} pixels; the limit is "
            f"{MAX_PICTURE_PIXELS:,} pixels."
        )


def require_shape(path: Path, shape: Shape) -> None:
    """Raises LabctlError if an array of this shape is too large to hold masks, or maps of a panel.

    Call it with the shape in a file's header, before the data is read. One axis may be longer than
    MAX_SIDE, because it may count images or be the long side of a 4K panel.
    """
    if len(shape) < 2:
        return
    if sorted(shape)[-2] > MAX_SIDE:
        sides = " x ".join(f"{side:,}" for side in shape)
        raise LabctlError(f"{path} holds {sides} values; the limit is {MAX_SIDE:,} a side.")
    require_pixels(path, *shape[-2:])


def read_numpy(path: Path, check_shape: Callable[[Path, Shape], None] = require_shape) -> dict[str, Array]:
    """Returns the arrays of an npz file by name, or that of an npy file under the file's stem.

    Before any data is read, `check_shape` is called with the path and the shape in each array's header.
    Raises LabctlError if the file is damaged, holds Python objects, or is too large.
    """
    with reading(path, "a NumPy file"), path.open("rb") as file:
        is_npy = file.read(len(npy_format.MAGIC_PREFIX)) == npy_format.MAGIC_PREFIX
        file.seek(0)
        if is_npy:
            require_size(path, _checked_bytes(path, file, check_shape))
            file.seek(0)
            return {path.stem: np.load(file)}
        size_bytes = 0
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.filename.endswith(".npy"):
                    with archive.open(member) as stream:
                        size_bytes += _checked_bytes(path, stream, check_shape)
                else:
                    size_bytes += member.file_size
        require_size(path, size_bytes)
        file.seek(0)
        with np.load(file) as arrays:
            return {key: np.asarray(arrays[key]) for key in arrays}


def _checked_bytes(path: Path, stream: IO[bytes], check_shape: Callable[[Path, Shape], None]) -> int:
    """Checks the shape in the npy header at the start of `stream`, and returns the array's size."""
    if npy_format.read_magic(stream) == (1, 0):
        shape, _, dtype = npy_format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = npy_format.read_array_header_2_0(stream)
    check_shape(path, shape)
    return math.prod(shape) * dtype.itemsize


@contextmanager
def open_picture(path: Path, check_shape: Callable[[Path, Shape], None] = require_shape) -> Iterator["Image"]:
    """Opens a picture, without decoding it yet.

    `check_shape` is first called with the path and the (rows, columns) in the header. Raises LabctlError if
    the picture is too large, or turns out to be damaged inside the block.
    """
    from PIL import Image

    with reading(path, "a picture"), warnings.catch_warnings():
        # Pillow warns of odd metadata, which does not matter here.
        warnings.simplefilter("ignore")
        try:
            with Image.open(path, formats=PICTURE_FORMATS) as picture:
                check_shape(path, (picture.height, picture.width))
                yield picture
        except Image.DecompressionBombError as error:
            raise LabctlError(f"{path} has too many pixels; the limit is {MAX_PICTURE_PIXELS:,}.") from error


def natural_order(name: str) -> list[int | str]:
    """Returns a sort key that ignores case, and under which layer2 comes before layer10."""
    key: list[int | str] = []
    for part in re.split(r"(\d+)", name.casefold()):
        key.append(int(part) if part.isdecimal() else part)
    return key


def is_hidden(path: Path) -> bool:
    """Returns whether `path` is something that operating systems, editors or file servers leave behind."""
    return path.name.startswith((".", "__MACOSX", "@eaDir"))

"""Arrays and pictures from users' files: never unpickled, limited in size, and refused in one line."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from labctl.errors import LabctlError

if TYPE_CHECKING:
    from PIL.Image import Image

Array = NDArray[Any]

MAX_ARRAY_BYTES = 4_000_000_000
PICTURE_FORMATS = ("PNG", "BMP", "TIFF", "JPEG", "GIF", "WEBP", "PPM")
LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".pgm")
PICTURE_SUFFIXES = (*LOSSLESS_SUFFIXES, ".jpg", ".jpeg", ".jfif", ".gif", ".webp", ".ppm", ".pbm")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Decoders meet a damaged file with almost any exception, so all of them become one line."""
    try:
        yield
    except LabctlError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise LabctlError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:
        if "Object arrays" in str(error):
            raise LabctlError(
                f"{path} holds Python objects, which are not loaded because that can run code. "
                "Save plain arrays of numbers or text."
            ) from error
        raise LabctlError(f"{path} is cut short, damaged or not {kind}.") from error


def require_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_ARRAY_BYTES:
        raise LabctlError(f"{path} holds {size_bytes:,} bytes of data; the limit is {MAX_ARRAY_BYTES:,}.")


def read_numpy(path: Path) -> dict[str, Array]:
    """The arrays of an npz by name, or that of an npy under the file's stem."""
    with reading(path, "a NumPy file"), path.open("rb") as file:
        require_size(path, path.stat().st_size)
        loaded = np.load(file)
        if not isinstance(loaded, NpzFile):
            return {path.stem: loaded}
        assert loaded.zip
        require_size(path, sum(member.file_size for member in loaded.zip.infolist()))
        return {key: np.asarray(loaded[key]) for key in loaded}


@contextmanager
def open_picture(path: Path) -> Iterator["Image"]:
    from PIL import Image

    with reading(path, "a picture"), warnings.catch_warnings():
        # Pillow warns of odd metadata, which does not matter here.
        warnings.simplefilter("ignore")
        try:
            with Image.open(path, formats=PICTURE_FORMATS) as picture:
                yield picture
        except Image.DecompressionBombError as error:
            raise LabctlError(f"{path} has too many pixels.") from error


def natural_order(name: str) -> list[int | str]:
    """A sort key under which layer2 comes before layer10."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))
    ]


def is_hidden(path: Path) -> bool:
    """What operating systems, editors and file servers leave in folders."""
    return path.name.startswith((".", "__MACOSX", "@eaDir"))

"""Writing figures to files, without replacing anything of the user's."""

import hashlib
import io
import zlib
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from labctl.errors import LabctlError
from labctl.files import write_file
from labctl.plots.text import make_legible

SUFFIXES = (".png", ".pdf", ".svg")
# A PNG must end with its IEND chunk.
PNG_END_BYTES = 12
# No figure of labctl's is this large, so such a file is not read.
MAX_FIGURE_BYTES = 200_000_000


def require_picture_path(path: Path, *, overwrite: bool = False) -> None:
    """Raises LabctlError unless a figure may be written to `path`.

    Its suffix must be one of `SUFFIXES`. Without `overwrite`, a file that is there already must be one that
    labctl drew and nobody has edited since.
    """
    if path.suffix.lower() not in SUFFIXES:
        raise LabctlError(f"Cannot draw to {path}: the name must end in {', '.join(SUFFIXES)}.")
    if path.is_dir():
        raise LabctlError(f"{path} is a folder. Choose another name.")
    if path.exists() and not overwrite and not is_own_figure(path):
        raise LabctlError(
            f"{path} exists, and is not as labctl drew it. Choose another name, or add --overwrite."
        )


def save_figure(figure: Figure, path: Path, dpi: int = 110, *, overwrite: bool = False) -> None:
    """Writes `figure` to `path`, in the format of its suffix, with a note by which labctl knows it again.

    Raises:
        LabctlError: `require_picture_path` refuses the path, or the file cannot be written.
    """
    require_picture_path(path, overwrite=overwrite)
    suffix = path.suffix.lower()
    write_file(path, _signed(figure_bytes(figure, suffix.removeprefix("."), dpi), suffix))


def figure_bytes(figure: Figure, file_format: str, dpi: int) -> bytes:
    """Returns a figure as the content of a "png", "pdf" or "svg" file, with all its names legible."""
    make_legible(figure)
    content = io.BytesIO()
    options: dict[str, Any] = {}
    if file_format == "png":
        # Speckle hardly shrinks any further, and takes several times as long at the usual level.
        options["pil_kwargs"] = {"compress_level": 2}
    figure.savefig(content, format=file_format, dpi=dpi, **options)
    # The layout is settled by the first drawing, and is half of its cost.
    figure.set_layout_engine(None)
    return content.getvalue()


def is_own_figure(path: Path) -> bool:
    """Returns whether the existing file `path` is exactly as `save_figure` wrote it."""
    if path.stat().st_size > MAX_FIGURE_BYTES:
        return False
    suffix = path.suffix.lower()
    content = path.read_bytes()
    end = _signature_place(content, suffix)
    start = end - len(_signature(b"", suffix))
    return content == _signed(content[:start] + content[end:], suffix)


def _signed(content: bytes, suffix: str) -> bytes:
    place = _signature_place(content, suffix)
    return content[:place] + _signature(content, suffix) + content[place:]


def _signature_place(content: bytes, suffix: str) -> int:
    if suffix == ".png":
        return len(content) - PNG_END_BYTES
    if suffix == ".pdf":
        # Here it moves nothing whose offset the file records.
        return content.rfind(b"startxref")
    return len(content)


def _signature(content: bytes, suffix: str) -> bytes:
    """Returns the content's hash as a comment of the format. Editors keep a mere name, such as the author."""
    text = b"Drawn by labctl, SHA-256 " + hashlib.sha256(content).hexdigest().encode()
    if suffix == ".svg":
        return b"<!-- " + text + b" -->\n"
    if suffix == ".pdf":
        return b"% " + text + b"\n"
    comment = b"Comment\0" + text
    chunk = b"tEXt" + comment
    return len(comment).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)

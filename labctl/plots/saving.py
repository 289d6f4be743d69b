from pathlib import Path

from matplotlib.figure import Figure

from labctl.errors import LabctlError
from labctl.files import write_atomically

SUFFIXES = (".png", ".pdf", ".svg")


def require_picture_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise LabctlError(f"Cannot draw to {path}: the name must end in {', '.join(SUFFIXES)}.")


def save_figure(figure: Figure, path: Path, dpi: int = 110) -> None:
    require_picture_path(path)
    with write_atomically(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi)

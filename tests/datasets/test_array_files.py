"""Files that are too large are refused from their headers. These hold no data, so reading on would fail."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from numpy.lib import format as npy_format

from labctl.array_files import open_picture, read_numpy
from labctl.errors import LabctlError
from labctl.learning.datasets import load_dataset


def npy_header(shape):
    stream = io.BytesIO()
    npy_format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def png_header(side):
    content = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0), b"IDAT"):
        content += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return content


@pytest.mark.parametrize("shape", [(20_000, 20_000), (2, 20_000, 20_000), (1, 20_000, 4000), (10**10,)])
@pytest.mark.parametrize("read", [read_numpy, load_dataset])
def test_a_huge_array_is_refused_from_its_header(tmp_path, shape, read):
    (tmp_path / "a.npy").write_bytes(npy_header(shape))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("images.npy", npy_header(shape))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(LabctlError, match="the limit is"):
            read(tmp_path / name)


def test_a_huge_picture_is_refused_from_its_header(tmp_path):
    path = tmp_path / "set" / "class" / "a.png"
    path.parent.mkdir(parents=True)
    path.write_bytes(png_header(8000))
    with pytest.raises(LabctlError, match="8,000 x 8,000"), open_picture(path):
        pass
    with pytest.raises(LabctlError, match="8,000 x 8,000"):
        load_dataset(tmp_path / "set")


def test_a_map_of_a_4k_panel_is_read(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", flatness=np.zeros((2464, 4160), np.uint8))
    assert read_numpy(tmp_path / "a.npz")["flatness"].shape == (2464, 4160)

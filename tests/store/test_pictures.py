"""A picture replaces no file but one that labctl drew."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from labctl import LabctlError, geometry_for
from labctl.plots.saving import save_figure
from labctl.store.mask import Mask
from labctl.store.masks import save_mask


def figure(title="one"):
    drawn = Figure(figsize=(1, 1))
    drawn.suptitle(title)
    return drawn


@pytest.mark.parametrize("name", ["a.png", "a.PDF", "a.svg"])
def test_only_labctls_own_untouched_picture_is_replaced(tmp_path, name):
    path = tmp_path / name
    save_figure(figure(), path)
    first = path.read_bytes()
    save_figure(figure("two"), path)
    assert path.read_bytes() != first

    figure().savefig(path)
    edited = first[:40] + b"!" + first[41:]
    for users in (path.read_bytes(), edited, b"notes", b""):
        path.write_bytes(users)
        with pytest.raises(LabctlError, match="add --overwrite"):
            save_figure(figure(), path)
        assert path.read_bytes() == users
    save_figure(figure(), path, overwrite=True)
    assert path.stat().st_size > 100


def test_signed_pictures_are_valid_files(tmp_path):
    for name in ("a.png", "a.svg", "a.pdf"):
        save_figure(figure(), tmp_path / name)
    with Image.open(tmp_path / "a.png") as picture:
        picture.verify()
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")
    pdf = (tmp_path / "a.pdf").read_bytes()
    keyword, offset, end = pdf.split()[-3:]
    assert (keyword, end) == (b"startxref", b"%%EOF")
    assert pdf[int(offset) :].startswith(b"xref")


def test_the_commands_keep_a_users_file(tmp_path, run_labctl):
    save_mask(Mask("m", np.zeros((1, 20, 20)), geometry_for(10, shape=(20, 20), distances_m=(0.02, 0.02))))
    thesis = tmp_path / "thesis.pdf"
    thesis.write_bytes(b"four years")
    for command in (["masks", "show", "m"], ["demo"]):
        assert "--overwrite" in run_labctl(*command, "--picture", thesis, check=False).stderr
        assert thesis.read_bytes() == b"four years"
    shown = run_labctl("masks", "show", "m", "--picture", thesis, "--overwrite", "--json")
    assert json.loads(shown.stdout)["picture"] == str(thesis)
    assert thesis.read_bytes().startswith(b"%PDF")

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from labctl import LabctlError, geometry_for, list_masks, load_dataset, load_mask
from labctl.api.scoring import scored_mask
from labctl.store.mask import HeldOut, Mask
from labctl.store.masks import save_mask
from labctl.store.origin import Origin

GEOMETRY = geometry_for(10, shape=(20, 20), distances_m=(0.02,) * 3)


def make(name, seed=0):
    return Mask(
        name, np.random.default_rng(seed).normal(size=(2, 20, 20)), GEOMETRY, Origin(recipe=str(seed))
    )


def rewrite_record(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["record.json"] = json.dumps(json.loads(members["record.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_mask_comes_back_whole_and_masks_share_their_images(home):
    held_out = HeldOut.of(load_dataset("demo"))
    mask = scored_mask("Größe_1", make("m").phase_rad, GEOMETRY, Origin(recipe="own"), held_out)
    save_mask(mask)
    save_mask(replace(mask, name="twin"))
    loaded = load_mask("größe_1")
    assert (loaded.name, loaded.geometry, loaded.origin) == (mask.name, GEOMETRY, Origin(recipe="own"))
    assert (loaded.content_hash, loaded.scores) == (mask.content_hash, mask.scores)
    assert np.array_equal(loaded.readings["validation"], mask.readings["validation"])
    assert np.array_equal(loaded.held_out.test.images, held_out.test.images)
    assert np.array_equal(loaded.held_out.trained_on, held_out.trained_on)
    assert {"labctl", "torch"} <= list_masks()[0]["versions"].keys()
    assert len(list((home / "held-out").iterdir())) == 1


def test_the_hash_covers_phases_and_geometry_but_not_the_name():
    mask = make("a")
    assert mask.content_hash == make("b").content_hash != make("a", seed=1).content_hash
    assert mask.content_hash != replace(mask, geometry=GEOMETRY.changed(wavelength_m=633e-9)).content_hash
    with pytest.raises(ValueError, match="read-only"):
        mask.phase_rad[0, 0, 0] = 1


def test_of_many_writers_of_one_name_only_one_wins():
    with ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(save_mask, make("Run" if seed % 2 else "run", seed)) for seed in range(6)]
    (winner,) = (seed for seed, attempt in enumerate(attempts) if attempt.exception() is None)
    assert load_mask("run").origin.recipe == str(winner)


@pytest.mark.parametrize(
    "name", ["", "../up", "a/b", "a\\b", "a b", "CON", "nul.txt", "dot.", "x" * 101, "a\n"]
)
def test_a_name_that_some_system_cannot_store_is_refused(name):
    with pytest.raises(LabctlError, match="cannot name a mask"):
        save_mask(make(name))


def test_a_failed_write_leaves_nothing(home, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_mask(make("m"))
    assert {path.name for path in (home / "masks").iterdir()} <= {".lock"}


def test_nan_phases_are_refused():
    with pytest.raises(LabctlError, match="NaN"):
        Mask("m", np.full((2, 20, 20), np.nan), GEOMETRY)


@pytest.mark.parametrize("damage", [lambda b: b[:2000], lambda b: b"", lambda b: b[:500] + b"!!" + b[502:]])
def test_a_damaged_mask_is_named_and_the_others_still_open(home, damage):
    save_mask(make("good"))
    save_mask(make("bad"))
    path = home / "masks" / "bad.npz"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(LabctlError, match=r"bad\.npz is truncated or damaged"):
        load_mask("bad")
    assert {record["name"] for record in list_masks()} == {"good", "bad"}
    assert load_mask("good").name == "good"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"format_version": 3}, "newer labctl"), ({"content_hash": "0"}, "no longer match")],
)
def test_a_record_that_cannot_be_trusted_is_refused(home, changes, cause):
    save_mask(make("m"))
    rewrite_record(home / "masks" / "m.npz", **changes)
    with pytest.raises(LabctlError, match=cause):
        load_mask("m")


def test_a_lost_or_damaged_file_of_images_is_mended_by_the_next_mask_on_that_dataset(home):
    mask = replace(make("first"), held_out=HeldOut.of(load_dataset("demo")))
    save_mask(mask)
    (images,) = (home / "held-out").iterdir()
    images.write_bytes(b"PK")
    save_mask(replace(mask, name="second"))
    assert len(load_mask("first").held_out.test) == 1000


def test_stray_files_never_break_the_listing(home, run_labctl):
    save_mask(make("good"))
    folder = home / "masks"
    (folder / "._good.npz").write_bytes(b"\0\5\x16\7 Mac OS X")
    (folder / "folder.npz").mkdir()
    np.savez(folder / "arrays.npz", phase=np.zeros(3))
    for name, record in {"list": "[1]", "other": '{"format_version": 1}', "binary": b"\xff\xfe\0"}.items():
        with zipfile.ZipFile(folder / f"{name}.npz", "w") as archive:
            archive.writestr("record.json", record)
    for name, changes in {
        "date": {"created": 5},
        "optics": {"geometry": {}},
        "data": {"data": {"a": 1}},
    }.items():
        save_mask(make(name))
        rewrite_record(folder / f"{name}.npz", **changes)
    listed = run_labctl("masks", "list")
    assert [line.split()[0] for line in listed.stdout.splitlines()[2:]] == ["good"]
    assert len(listed.stderr.splitlines()) == 8
    assert "._good" not in listed.stderr

import hashlib
import json
import shutil
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import labctl
from labctl import LabctlError
from labctl.devices.bench import Bench
from labctl.devices.registry import driver_for
from labctl.store.calibrations import list_results
from labctl.store.measurements import save_measurement
from tests.housekeeping.workspaces import (
    assert_no_name_misleads,
    command,
    files_in,
    mask_hashes,
    measured_masks,
    store_another_mask,
)

KEY = 32 * "5e"
REAL_TABLE = f"""
wavelength_nm = 532
neurons = [32, 32]
neuron_pitch_um = 36
distances_mm = [45, 45]
input = {{ slm = "first" }}
layers = [{{ slm = "second" }}]
service = {{ address = "tcp://lab-pc.invalid:5555", server_key = "{KEY}" }}
camera = {{ driver = "own_driver:Camera", address = "tcp://camera-pc.invalid:5555", server_key = "{KEY}" }}
slms.first = {{ driver = "display", shape_px = [40, 40], pitch_um = 36 }}
slms.second = {{ driver = "display", shape_px = [40, 40], pitch_um = 36, flatness_image = "flat.BMP" }}
"""


def members_of(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, path="edited.zip"):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def edited(edit):
    """Returns the lab's bundle after `edit` has changed its manifest and members, with hashes to match."""
    members = members_of("adapted.zip")
    manifest = json.loads(members.pop("bundle.json"))
    edit(manifest, members)
    manifest["sha256"] = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
    return zipped(members | {"bundle.json": json.dumps(manifest)})


def test_an_adapted_mask_deploys_on_its_table_from_another_workspace(lab, other_pc, monkeypatch):
    monkeypatch.setenv("LABCTL_HOME", str(lab))
    labctl.note_mask("adapted", "for figure 3")
    at_home = [labctl.load_measurement(number) for number in (1, 3, 4)]
    assert "adapted, trained" in command("bundle", "export", "adapted", "new.ZIP").stdout
    with Bench(labctl.load_bench("table.toml")) as bench:
        expected = labctl.deploy("adapted", bench, images=20)

    monkeypatch.setenv("LABCTL_HOME", str(other_pc))
    imported = labctl.import_bundle("new.ZIP")
    assert (imported.new_masks, imported.new_calibration_results) == (["trained", "adapted"], 5)
    assert labctl.list_masks()[1]["note"] == "for figure 3"
    for number, original in enumerate(at_home, 1):
        assert labctl.load_measurement(number).report() == original.report() | {"id": number}
    with labctl.load_frames(3) as frames:
        assert frames.frame(0).counts.tolist() == [[0, 1], [2, 3]]
    before = files_in(other_pc)
    assert "already" in command("bundle", "import", "new.ZIP").stdout
    assert files_in(other_pc) == before

    with Bench(labctl.load_bench(imported.bench)) as bench:
        deployed = labctl.deploy("adapted", bench, images=20)
    assert (deployed.bench, deployed.corrections) == ("table", "all")
    assert deployed.calibration == expected.calibration
    assert np.array_equal(deployed.displayed_phase_rad, expected.displayed_phase_rad)
    assert deployed.bench_accuracy >= 0.9
    # The colleague's own copy of the bench file is the same bench, before and after the bundle's is used.
    for file in ("table.toml", imported.bench, "table.toml"):
        assert labctl.load_bench(file).in_workspace().name == "table"

    labctl.rename_mask("adapted", "theirs")
    labctl.export_bundle("theirs", "back.zip", frames=False)
    monkeypatch.setenv("LABCTL_HOME", str(lab))
    back = labctl.import_bundle("back.zip")
    assert (back.mask, back.new_masks, back.new_measurements) == ("adapted", [], 1)
    assert not (lab / "imported-benches").exists()


@pytest.mark.usefixtures("other_pc")
def test_names_that_mean_other_things_here_are_not_taken_over(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("LABCTL_HOME", str(lab))
        like = labctl.load_mask("own")
    own = {name: store_another_mask(name, like, seed) for seed, name in enumerate(("Trained", "adapted"))}
    Path("mine").mkdir()
    Path("mine/table.toml").write_text('extends = "../table.toml"\nsimulation.seed = 7')
    mine = labctl.load_bench("mine/table.toml").in_workspace()
    for _ in range(2):
        imported = labctl.import_bundle("adapted.zip")
        assert imported.masks == {"trained": "trained-2", "adapted": "adapted-2"}
        assert imported.benches == {"table": "table-2"}
    assert all(mask_hashes()[name] == mask.content_hash for name, mask in own.items())
    origin = labctl.load_mask("adapted-2").origin
    assert (origin.parent, origin.bench) == ("trained-2", "table-2")
    assert {each.bench for each in (*labctl.list_measurements(), *list_results())} == {"table-2"}
    assert list(measured_masks().values()) == ["trained-2", "trained-2", "adapted-2"]
    assert labctl.load_bench(imported.bench).in_workspace().name == "table-2"
    assert not (mine.state_dir / "calibration.zip").exists()
    with pytest.raises(LabctlError, match=r"another `simulation\.seed`"):
        labctl.import_bundle("adapted.zip", bench="mine/table.toml")


@pytest.mark.usefixtures("other_pc")
def test_a_bench_of_another_name_can_be_given_and_keeps_its_own_calibration():
    shutil.copy("table.toml", "ours.toml")
    ours = labctl.load_bench("ours.toml").in_workspace()
    (ours.state_dir / "calibration.zip").write_bytes(b"its own")
    imported = labctl.import_bundle("adapted.zip", bench="ours.toml")
    assert (imported.benches, imported.bench) == ({"table": "ours"}, ours.file)
    assert "labctl calibrations use" in imported.notes[-1]
    assert (ours.state_dir / "calibration.zip").read_bytes() == b"its own"


def test_a_deleted_mask_comes_back_to_its_records(lab, other_pc, monkeypatch):
    monkeypatch.setenv("LABCTL_HOME", str(lab))
    before = measured_masks()
    labctl.delete_mask("trained")
    assert "is not in this workspace" in labctl.export_bundle("adapted", "alone.zip").notes[0]
    assert labctl.import_bundle("adapted.zip").new_masks == ["trained"]
    assert (measured_masks(), labctl.load_mask("adapted").origin.parent) == (before, "trained")

    like = labctl.load_mask("own")
    (lab / "masks/trained.npz").unlink()
    labctl.export_bundle("adapted", "alone.zip", overwrite=True)
    monkeypatch.setenv("LABCTL_HOME", str(other_pc))
    store_another_mask("trained", like)
    labctl.import_bundle("alone.zip")
    assert labctl.load_mask("adapted").origin.parent.startswith("trained (elsewhere ")
    assert_no_name_misleads()


def test_a_real_tables_file_travels_without_keys_and_loads_no_driver(lab, other_pc, monkeypatch):
    monkeypatch.setenv("LABCTL_HOME", str(lab))
    Path("real.toml").write_text(REAL_TABLE)
    Image.new("L", (40, 40), 7).save("flat.BMP")
    config = labctl.load_bench("real.toml").in_workspace()
    provenance = {"bench": config.portable(), "dataset_path": str(Path.cwd())}
    save_measurement(replace(labctl.load_measurement(2), bench="real", provenance=provenance))
    labctl.export_bundle("imported", "real.zip")
    everything = b"".join(members_of("real.zip").values())
    for private in (KEY, ".invalid", json.dumps(str(Path.cwd()))[1:-1]):
        assert private.encode() not in everything

    monkeypatch.setenv("LABCTL_HOME", str(other_pc))
    assert "loads no driver" in " ".join(labctl.import_bundle("real.zip").notes)
    theirs = labctl.load_bench(other_pc / "imported-benches/bench-real.toml")
    assert theirs.hardware() == config.hardware()
    flatness = Path(theirs.slms["second"].flatness_image)
    assert flatness.is_relative_to(other_pc)
    assert flatness.read_bytes() == Path("flat.BMP").read_bytes()
    for device in theirs.devices():
        with pytest.raises(LabctlError, match="came in a bundle"):
            driver_for(theirs, device)
    assert theirs.folder not in sys.path


def test_paths_and_addresses_that_were_added_to_a_bundle_are_dropped(other_pc):
    def add(manifest, members):
        file = manifest["benches"][0]["file"]
        members[file] = members[file].replace(b"[slms.slm1]", b'[slms.slm1]\nflatness_image = "/mine.bmp"')
        members[file] += b'\n[service]\naddress = "tcp://127.0.0.1:1"\n'
        members["../beside.txt"] = b"not named by the manifest"

    bundle = edited(add)
    outside = files_in(other_pc.parent)
    config = labctl.load_bench(labctl.import_bundle(bundle).bench)
    assert (config.service.address, config.slms["slm1"].flatness_image) == (None, None)
    assert {
        path: each for path, each in files_in(other_pc.parent).items() if "other PC" not in path
    } == outside


def _setting(*keys, to):
    def edit(manifest, _):
        for key in keys[:-1]:
            manifest = manifest[key]
        manifest[keys[-1]] = to

    return lambda: edited(edit)


def _extending():
    def edit(_, members):
        members["benches/1/bench.toml"] = b'extends = "table.toml"'

    return edited(edit)


def _with_objects():
    def edit(manifest, members):
        np.save("objects.npy", np.array([{}], object))
        members[manifest["measurements"][-1]["parts"]["labels"]] = Path("objects.npy").read_bytes()

    return edited(edit)


def _with_damaged_frames():
    def edit(manifest, members):
        manifest["measurements"][0]["frames"] = manifest["measurements"][-1]["frames"]
        manifest["measurements"][-1]["frames"] = "other"
        members["other"] = b"no frames"

    return edited(edit)


def _cut_short():
    Path("cut.zip").write_bytes(Path("adapted.zip").read_bytes()[:-100])
    return "cut.zip"


def _flipped():
    content = bytearray(Path("adapted.zip").read_bytes())
    content[len(content) // 2] ^= 1
    Path("flipped.zip").write_bytes(content)
    return "flipped.zip"


def _lacking_a_mask():
    members = members_of("adapted.zip")
    del members["masks/2.npz"]
    return zipped(members)


REFUSED = {
    "missing": (lambda: "none.zip", "Cannot read none.zip"),
    "a folder": (lambda: "workspace", "is a folder"),
    "no zip": (lambda: "table.toml", "not a zip file"),
    "a mask": (lambda: "trained.npz", "use `labctl masks import`"),
    "foreign": (lambda: zipped({"bundle.json": "[]"}), "another program's"),
    "cut short": (_cut_short, "cut short"),
    "a flipped bit": (_flipped, "is damaged, in 'calibrations/"),
    "incomplete": (_lacking_a_mask, "lacks 'masks/2.npz'"),
    "changed": (lambda: zipped(members_of("adapted.zip") | {"masks/2.npz": b""}), "has changed since"),
    "newer": (_setting("format_version", to=2), "newer labctl"),
    "a path as a mask": (_setting("masks", 1, "name", to="../../up"), "cannot name a mask"),
    "a path as a bench": (_setting("benches", 0, "name", to="a/../../../up"), "a name is 1 to 64"),
    "a path as a result": (_setting("calibrations", 0, "id", to="../../up"), "calibrations.1.id"),
    "a path as a uid": (_setting("measurements", 2, "figures", "uid", to="../up"), "no uid"),
    "a program": (_setting("benches", 0, "printed_phases", to={"file": "x", "suffix": ".py"}), "only files"),
    "an unlisted bench": (_setting("measurements", 0, "figures", "bench", to="sim"), "a bench is missing"),
    "an unlisted mask": (_setting("measurements", 0, "figures", "mask", to="own"), "a mask is missing"),
    "extends": (_extending, "unknown key 'extends'"),
    "objects": (_with_objects, "Object arrays"),
    "damaged frames": (_with_damaged_frames, "saved frames"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_damaged_or_foreign_file_is_refused_and_nothing_is_stored(other_pc, case):
    make, cause = REFUSED[case]
    file = make()
    before = files_in(other_pc.parent)
    with pytest.raises(LabctlError, match=cause) as refusal:
        labctl.import_bundle(file)
    assert "\n" not in str(refusal.value)
    assert files_in(other_pc.parent) == before


@pytest.mark.usefixtures("other_pc")
@pytest.mark.parametrize("folder", ["adapted/", "adapted\\"])
def test_a_bundle_that_was_unpacked_and_zipped_again_is_the_same(folder):
    members = {folder + name: content for name, content in members_of("adapted.zip").items()}
    members["__MACOSX/adapted/._bundle.json"] = b""
    assert labctl.import_bundle(zipped(members)).new_measurements == 3


@pytest.mark.usefixtures("lab")
@pytest.mark.parametrize("limit", ["MAX_BUNDLE_BYTES", "MAX_MEMBER_BYTES"])
def test_a_bundle_over_a_limit_is_neither_written_nor_read(monkeypatch, limit):
    monkeypatch.setattr(f"labctl.exchange.bundles.archive.{limit}", 200_000)
    with pytest.raises(LabctlError, match=r"the limit is 200\.0 kB"):
        labctl.export_bundle("adapted", "large.zip")
    assert not Path("large.zip").exists()
    with pytest.raises(LabctlError, match=r"the limit is 200\.0 kB"):
        labctl.import_bundle("adapted.zip")


@pytest.mark.usefixtures("lab")
def test_the_sender_is_told_of_a_bench_file_that_no_longer_fits():
    assert labctl.export_bundle("adapted", "first.zip").notes == []
    table = Path("table.toml")
    table.write_text(table.read_text().replace("[45, 45, 45]", "[45, 45, 50]"))
    assert "another `distances_mm`" in labctl.export_bundle("adapted", "second.zip").notes[0]
    table.unlink()
    assert "is left out" in labctl.export_bundle("adapted", "third.zip").notes[0]


@pytest.mark.usefixtures("lab")
def test_an_export_replaces_no_file_unasked():
    for file, cause in (("adapted.zip", "add --overwrite"), ("table.toml", "must end in .zip")):
        with pytest.raises(LabctlError, match=cause):
            labctl.export_bundle("trained", file)

import shutil

import pytest

import labctl
from labctl.campaign.status import list_campaigns
from tests.housekeeping.workspaces import give_frames
from tests.released.archive import unpack_released


@pytest.fixture(scope="session")
def prepared_lab(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = unpack_released(tmp_path_factory.mktemp("lab"), patch)
        list_campaigns()
        give_frames(labctl.load_measurement(4))
        labctl.export_bundle("adapted", "adapted.zip", bench="table.toml")
    return folder


@pytest.fixture
def lab(prepared_lab, tmp_path, monkeypatch):
    """The folder that labctl 0.1.0 left, with saved frames for measurement 4, and a bundle `adapted.zip`.

    Mask `trained` has measurements 1 and 3, and its child `adapted` has 4. Campaign `finished` has 5 to 11,
    and campaign `interrupted` has 12 to 14. Returns the workspace.
    """
    shutil.copytree(prepared_lab, tmp_path / "lab")
    monkeypatch.chdir(tmp_path / "lab")
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "lab" / "workspace"))
    # The workspace still knows the file that it was copied with, and would take this one for another table.
    (tmp_path / "lab/workspace/benches/bench-table/bench.json").unlink()
    labctl.load_bench("table.toml").in_workspace()
    return tmp_path / "lab" / "workspace"


@pytest.fixture
def other_pc(lab, tmp_path, monkeypatch):
    """An empty workspace, used from the lab's folder."""
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "other PC"))
    return tmp_path / "other PC"

"""The page and the exports, from made-up measurements whose answer is known."""

import csv
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray

import labctl
from tests.campaign.made_up import MadeUpCampaign
from tests.measuring.records import record

NAME = "=1+1 <script>$\\x{é}$ 光"
DATASET = "@<b>$\\own$"


@pytest.fixture
def made_up(tmp_path, masks):
    """Rougher masks lose more with no corrections, and less with all. Adapted ones would spoil both."""
    campaign = MadeUpCampaign(tmp_path, NAME, points=26)
    for number in range(26):
        level, size, adapted = ("none", "all")[number % 2], number // 2, number >= 24
        gap = 0 if adapted else (0.1 + size / 20, 0.9 - size / 20)[number % 2]
        values = {"dataset": DATASET, "adapted": adapted, "corrections": level, "gap": gap - 0.2}
        campaign.add(size, seed=number, images=20 + number % 2, **values)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def test_the_page_stands_alone_pools_nothing_and_keeps_names_as_text(made_up, tmp_path, monkeypatch):
    monkeypatch.setattr("labctl.analysis.report.PRINT_DPI", 40)
    report = labctl.report_campaign(NAME, tmp_path / "my réport")
    firsts = [(each.masks, each.scores[0].predictor, each.scores[0].correlation) for each in report.rankings]
    assert firsts == [(12, "roughness", pytest.approx(-1)), (12, "roughness", pytest.approx(1))]

    page = Page(report.page)
    assert not page.tags & {"script", "b", "link"}
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * 6
    assert "Each mask sees 20 test images" in page.text
    for words in (NAME, f"table (simulated), {DATASET}, corrections: none", "SIMULATED", "Adapted masks"):
        assert words in page.text
    assert not re.search(r"\bnan\b", page.text)
    drawn = {path.stem for path in report.figures}
    assert drawn == {"predictors", "gap", "pareto", "sweeps", "masks", "confusion"}
    for path in report.figures:
        assert path.read_bytes().startswith({".png": b"\x89PNG", ".pdf": b"%PDF"}[path.suffix])
        assert b"/Type3" not in path.read_bytes()


def test_csv_has_the_keys_of_measure_and_no_formula(made_up, tmp_path):
    assert labctl.export_campaign(NAME, tmp_path / "out.CSV") == 26
    with (tmp_path / "out.CSV").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    expected = record(0).report()
    assert (len(rows), list(rows[0])[: len(expected)]) == (26, list(expected))
    assert (rows[0]["campaign"], rows[0]["dataset"], rows[0]["simulated"]) == (
        "'" + NAME,
        "'" + DATASET,
        "True",
    )
    assert float(rows[0]["gap"]) == pytest.approx(-0.1)
    assert json.loads(rows[0]["bench_confusion"]) == expected["bench_confusion"]

    for name, cause in (("out.CSV", "--overwrite"), ("out.xlsx", "must end in .csv")):
        with pytest.raises(labctl.LabctlError, match=cause):
            labctl.export_campaign(NAME, tmp_path / name)


def test_xarray_opens_the_netcdf(made_up, tmp_path):
    labctl.export_campaign(NAME, tmp_path / "é.nc")
    with xarray.open_dataset(tmp_path / "é.nc") as data:
        assert set(data.variables) >= set(record().report())
        assert (data.sizes["measurement"], data.sizes["image"], "SIMULATED" in data.source) == (26, 21, True)
        first = data.isel(measurement=0)
        assert (first["dataset"].item(), first["simulated"].item(), first.gap.item()) == (DATASET, True, -0.1)
        assert first.bench_predictions.values.tolist() == [*record(0).bench_predictions, -1]
        assert np.array_equal(first.bench_confusion, record(0).bench_confusion)
        assert np.isnan(data.twin_gap).all()


def test_status_needs_nothing_heavy(made_up, run_labctl, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    listed = run_labctl("campaign", "status", "--json")
    assert [(each["name"], each["done"]) for each in json.loads(listed.stdout)["campaigns"]] == [(NAME, 26)]
    assert not {line.split("|")[-1].strip() for line in listed.stderr.splitlines()} & {"numpy", "zmq"}

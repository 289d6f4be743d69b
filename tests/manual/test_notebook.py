import ast
import re
from dataclasses import replace
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import labctl
from labctl.devices.bench import Bench
from tests.measuring.tables import mask_for, small_bench

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_notebook_runs_and_each_result_shows_a_table_and_a_picture(tmp_path, monkeypatch):
    for variable in ("JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    notebook = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": EXAMPLES}}).execute()
    shown = [out.data for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out]
    pages = [data["text/html"] for data in shown if "text/html" in data]
    assert len(pages) == 6
    assert all("<table>" in page and "<img" in page for page in pages)
    assert all("SIMULATED" in page for page in pages[1:5])
    ((accuracy, *_),) = (ast.literal_eval(data["text/plain"]) for data in shown if len(data) == 1)
    assert labctl.list_measurements()[0].bench_accuracy < 0.3 < 0.75 < accuracy
    assert labctl.load_mask("tour-own").scores["accuracy"] > 0.7
    printed, figure = notebook.cells[-1].outputs
    through_model, through_twin = map(float, re.findall(r"likeness of (\d\.\d+)", printed.text))
    assert 0.7 < through_model < through_twin - 0.03
    assert through_twin > 0.97
    assert "image/png" in figure.data


def test_the_manuals_hologram_is_the_notebooks():
    page = (EXAMPLES.parent / "docs/how-to/instrument.md").read_text("utf-8")
    _, *blocks = re.findall(r"```python\n(.*?)\n```", page, re.DOTALL)
    cells = nbformat.read(EXAMPLES / "tour.ipynb", as_version=4).cells
    assert blocks == [cell.source for cell in cells if cell.cell_type == "code"][-3:]


def test_names_stay_text(tmp_path):
    config = small_bench(tmp_path)
    mask = mask_for(config.geometry())
    hostile = replace(mask.held_out, dataset="<script>", class_names=("$\\frac{$",) * 10)
    with Bench(config) as bench:
        for run in (labctl.deploy, labctl.measure):
            page = run(replace(mask, held_out=hostile), bench, images=10)._repr_html_()
            assert "&lt;script&gt;" in page
            assert "<script>" not in page

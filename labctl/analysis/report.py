"""One self-contained page of a campaign's results, with its figures beside it."""

import base64
import math
import warnings
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from labctl.analysis.figures import Plate, plates
from labctl.analysis.ranking import Ranking, rankings_of
from labctl.analysis.recipes import Variant, described, telling_settings, variants_of
from labctl.analysis.results import Group, grouped, groups_of, results_of
from labctl.campaign.journal import Journal
from labctl.campaign.predictors import PREDICTORS
from labctl.campaign.status import status_of
from labctl.errors import LabctlError
from labctl.files import write_atomically
from labctl.plots.campaign import PRINT_DPI, STYLE
from labctl.plots.saving import save_figure
from labctl.version import __version__

MAX_ROWS = 200


@dataclass(frozen=True)
class Report:
    page: Path
    figures: list[Path]
    rankings: list[Ranking]


def report_campaign(name: str, folder: str | Path | None = None) -> Report:
    """Of the results so far. It replaces the files of an earlier report in that folder."""
    journal = Journal.existing(name)
    folder = journal.folder / "report" if folder is None else Path(folder).expanduser()
    status, options, results = status_of(journal), journal.about()["contents"]["options"], results_of(journal)
    if not results:
        raise LabctlError(f"Campaign {status.name} has measured nothing yet.")
    groups = groups_of(results)
    variants, rankings = variants_of(groups), rankings_of(groups)
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # A name in a script that the font lacks is drawn as boxes, and is still right in the page.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        drawn = {
            plate.name: _saved(plate, folder)
            for plate in plates(journal, groups, variants, options["reference"]["limit"])
        }
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "percent": _formatter(".1%"),
        "points": _formatter(".1f", 100),
        "whole": _formatter(",.0f"),
    }
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    page = template.render(
        status=status,
        options=options,
        version=__version__,
        tables=grouped(results, lambda result: result.table),
        rankings=rankings,
        predictors=PREDICTORS,
        plates=drawn,
        recipe_tables=_recipe_tables(variants, groups),
        adapted=[(group, mask) for group in groups for mask in group.adapted],
        events=journal.rows("SELECT * FROM events ORDER BY id"),
        max_rows=MAX_ROWS,
    )
    with write_atomically(folder / "report.html") as file:
        file.write(page.encode())
    return Report(
        folder / "report.html", [path for each in drawn.values() for path in each["paths"]], rankings
    )


def _saved(plate: Plate, folder: Path) -> dict[str, Any]:
    paths = [folder / f"{plate.name}{suffix}" for suffix in (".png", ".pdf") if plate.figure]
    if plate.figure:
        for path in paths:
            save_figure(plate.figure, path, PRINT_DPI)
            # The layout is settled by the first drawing, and is half of its cost.
            plate.figure.set_layout_engine(None)
    return {
        "heading": plate.heading,
        "caption": plate.caption,
        "paths": paths,
        "png": paths and base64.b64encode(paths[0].read_bytes()).decode(),
        "width_px": plate.figure and round(130 * plate.figure.get_figwidth()),
    }


def _recipe_tables(variants: list[Variant], groups: list[Group]) -> list[dict[str, Any]]:
    telling, tables = telling_settings(variants), []
    for dataset, own in grouped(variants, lambda each: each.dataset).items():
        baselines = [each for each in own if each.recipe == "baseline"]
        baseline = min(baselines, key=lambda each: len(telling[each]), default=None)
        tables.append(
            {
                "dataset": dataset,
                "groups": [group for group in groups if group.dataset == dataset and group.masks],
                "rows": [(each, ", ".join(described(telling[each]))) for each in own[:MAX_ROWS]],
                "count": len(own),
                "baseline_roughness": baseline and baseline.mean("roughness_before_two_pi"),
            }
        )
    return tables


def _formatter(form: str, scale: float = 1) -> Any:
    return lambda value: "–" if math.isnan(value) else format(scale * value, form)

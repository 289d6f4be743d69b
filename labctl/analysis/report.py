"""One self-contained page of a campaign's results, with its figures beside it."""

import base64
import math
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import matplotlib

from labctl.analysis.figures import ReportFigure, report_figures
from labctl.analysis.labels import labelled_variants
from labctl.analysis.missing import missing_points
from labctl.analysis.paired import PairedChange, paired_changes
from labctl.analysis.predictor_figure import best_score_figure
from labctl.analysis.ranking import Ranking, rankings_of
from labctl.analysis.report_folder import PAGE, write_report_files
from labctl.analysis.results import ResultGroup, groups_of, results_of, with_readings
from labctl.analysis.variants import variants_of
from labctl.campaign.journal import Journal, campaign_command
from labctl.campaign.predictors import PREDICTORS
from labctl.campaign.status import status_of
from labctl.errors import LabctlError
from labctl.plots.campaign import PRINT_DPI, STYLE
from labctl.plots.saving import figure_bytes
from labctl.plots.text import missing_font_note
from labctl.version import __version__

MAX_ROWS = 200


@dataclass(frozen=True)
class CampaignReport:
    """The files of a report, and a ranking for each bench, geometry, dataset and level of correction."""

    page: Path
    figures: list[Path]
    rankings: list[Ranking]
    # What each recipe and the 2π step do to the gap, where masks can be paired.
    paired_changes: list[PairedChange]


def report_campaign(
    name: str, folder: str | Path | None = None, *, overwrite: bool = False
) -> CampaignReport:
    """Writes `report.html` with a campaign's results so far, and each of its figures as PNG and PDF.

    An earlier report in the folder is replaced, and any figure that only it had is removed.

    Args:
        name: The campaign, which may still be running.
        folder: Where to write. By default it is a folder beside the campaign's journal, in the workspace.
        overwrite: Whether to replace files of the same names that labctl did not write.

    Raises:
        LabctlError: There is no such campaign, it has measured nothing yet, its measurements are gone, the
            folder cannot be written, or a file is in the way.
    """
    journal = Journal.existing(name)
    if folder is None and not os.access(journal.folder, os.W_OK):
        elsewhere = campaign_command("report", name, "--out", "report")
        raise LabctlError(f"The workspace is read-only, so choose a folder for the report: {elsewhere}")
    folder = journal.folder / "report" if folder is None else Path(folder).expanduser()
    groups = groups_of(results_of(journal))
    rankings = rankings_of(groups)
    changes = [change for group in groups for change in paired_changes(group)]
    figures = {}
    files: dict[str, bytes | None] = {}
    with matplotlib.rc_context(STYLE):
        for figure in (best_score_figure(groups, rankings), *report_figures(journal, groups)):
            figures[figure.name] = figure
            for file_format in ("png", "pdf"):
                files[f"{figure.name}.{file_format}"] = _drawn(figure, file_format)
    figure_paths = [folder / file for file, content in files.items() if content]
    status = status_of(journal)
    page = _template().render(
        status=status,
        missing=missing_points(journal, status),
        font_note=missing_font_note(_names_in(groups)),
        options=journal.campaign().contents["options"],
        groups=groups,
        rankings=rankings,
        paired_changes=changes,
        recipe_tables=[_recipe_table(group) for group in groups if group.masks],
        figures=figures,
        files=files,
        events=journal.events(),
        predictors=PREDICTORS,
        max_rows=MAX_ROWS,
        version=__version__,
    )
    write_report_files(folder, files | {PAGE: page.encode()}, overwrite=overwrite)
    return CampaignReport(folder / PAGE, figure_paths, rankings, changes)


def _names_in(groups: list[ResultGroup]) -> list[str]:
    names = [group.title for group in groups]
    for measurement in with_readings(group.results[0] for group in groups):
        names += measurement.class_names
    return names


def _drawn(figure: ReportFigure, file_format: str) -> bytes | None:
    if figure.figure is None:
        return None
    return figure_bytes(figure.figure, file_format, PRINT_DPI)


def _recipe_table(group: ResultGroup) -> dict[str, Any]:
    baselines = [variant for variant in variants_of(group) if variant.recipe == "baseline"]
    baseline = min(baselines, key=lambda variant: len(variant.changes), default=None)
    return {
        "title": group.title,
        "variants": labelled_variants(group),
        "baseline_roughness": baseline.mean("roughness_before_two_pi") if baseline else None,
    }


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labctl", "analysis"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["percent"] = partial(_formatted, form=".1%")
    environment.filters["points"] = partial(_formatted, form=".1f", scale=100)
    environment.filters["whole"] = partial(_formatted, form=",.0f")
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("report.html")


def _formatted(value: float, form: str, scale: float = 1) -> str:
    return "–" if math.isnan(value) else format(scale * value, form)

"""Results as HTML, for Jupyter."""

import base64
from collections.abc import Iterable, Sequence
from functools import singledispatch
from html import escape

import matplotlib
from matplotlib.figure import Figure

from labctl.api.adapting import Adapted
from labctl.api.calibrating import Calibrated, draw_result
from labctl.api.training import Trained
from labctl.bench_labels import bench_label
from labctl.campaign.status import CampaignStatus
from labctl.plots.campaign import STYLE
from labctl.plots.confusion import confusion_figure
from labctl.plots.deployments import comparison_figure
from labctl.plots.masks import mask_figure
from labctl.plots.saving import figure_bytes
from labctl.store.mask import Mask
from labctl.store.masks import load_mask
from labctl.store.measurement import Deployment, Measurement
from labctl.views import calibration_facts, facts
from labctl.views.facts import Block, TextTable

DPI = 72
SMALL_PRINT_DPI = 130

NotebookPart = Block | Figure | bytes


def html(result: object) -> str:
    """Returns a result's facts and figures as HTML. Raises TypeError for what is no result of labctl's."""
    return "".join(map(_html, _parts(result)))


@singledispatch
def _parts(result: object) -> Sequence[NotebookPart]:
    raise TypeError(type(result))


@_parts.register
def _(result: Trained) -> Sequence[NotebookPart]:
    return [*facts.trained(result), mask_figure(load_mask(result.name))]


@_parts.register
def _(result: Mask) -> Sequence[NotebookPart]:
    return [*facts.mask(result), mask_figure(result)]


@_parts.register
def _(result: Measurement) -> Sequence[NotebookPart]:
    with matplotlib.rc_context(STYLE):
        figure = confusion_figure([(bench_label(result.bench, result.simulated), [result])])
        return [*facts.measurement(result), figure_bytes(figure, "png", SMALL_PRINT_DPI)]


@_parts.register
def _(result: Deployment) -> Sequence[NotebookPart]:
    return [*facts.measurement(result), comparison_figure([(result, result)])]


@_parts.register
def _(result: Calibrated) -> Sequence[NotebookPart]:
    return [
        *calibration_facts.calibrated(result),
        *(draw_result(each).read_bytes() for each in result.results),
    ]


@_parts.register
def _(result: Adapted) -> Sequence[NotebookPart]:
    return [*calibration_facts.adapted(result), mask_figure(load_mask(result.name))]


@_parts.register
def _(result: CampaignStatus) -> Sequence[NotebookPart]:
    return facts.campaign(result)


def _html(part: NotebookPart) -> str:
    if isinstance(part, Figure):
        part = figure_bytes(part, "png", DPI)
    if isinstance(part, bytes):
        return f'<img style="max-width:100%" src="data:image/png;base64,{base64.b64encode(part).decode()}">'
    if isinstance(part, str):
        return f"<p><b>{escape(part)}</b></p>"
    if isinstance(part, TextTable):
        rows = [_cells("th", part.header), *(_cells("td", row) for row in part.rows)]
    else:
        rows = [_cells("th", [name]) + _cells("td", [text]) for name, text in part.items()]
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _cells(tag: str, texts: Iterable[str]) -> str:
    return "".join(f'<{tag} style="text-align:left">{escape(text)}</{tag}>' for text in texts)

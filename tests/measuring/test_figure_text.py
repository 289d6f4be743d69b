"""Long names, and names in any script, can be read in a figure."""

from itertools import combinations

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg

from labctl.class_labels import keyed_names, short_labels
from labctl.plots import text
from labctl.plots.campaign import STYLE, ReferenceTrack, drift_figure
from labctl.plots.confusion import confusion_figure
from labctl.plots.saving import figure_bytes
from tests.measuring.records import record

# matplotlib warns of each character that it draws as a box.
pytestmark = pytest.mark.filterwarnings("error")

LONG_BENCH = "the long table by the window of the optics laboratory on the third floor, 光学台"


def write_font(path, characters):
    pen = TTGlyphPen(None)
    pen.moveTo((100, 0))
    pen.lineTo((500, 800))
    pen.lineTo((900, 0))
    pen.closePath()
    glyph = pen.glyph()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "shape"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "shape"))
    builder.setupGlyf({".notdef": glyph, "shape": glyph})
    builder.setupHorizontalMetrics({".notdef": (1000, 100), "shape": (1000, 100)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Made Up", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.fixture(params=["with a font", "without"])
def has_font(request, tmp_path, monkeypatch):
    fonts = [write_font(tmp_path / "made-up.ttf", "光学台猫犬")] if request.param == "with a font" else []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    caches = (text._family_with, text._installed_fonts)
    for cached in caches:
        cached.cache_clear()
    with matplotlib.rc_context(STYLE):
        yield bool(fonts)
    for cached in caches:
        cached.cache_clear()


def drawn_boxes(figure, artists):
    figure_bytes(figure, "pdf", 20)
    FigureCanvasAgg(figure).draw()
    boxes = [artist.get_window_extent() for artist in artists]
    for box in boxes:
        assert figure.bbox.x0 <= box.x0 < box.x1 <= figure.bbox.x1
    return boxes


def test_a_confusion_matrix_has_its_numbers_and_a_label_of_its_own_for_each_class(has_font):
    names = (
        "猫",
        "犬",
        *(f"a very long name of a class, number {n} of many that end alike" for n in range(8)),
    )
    measurement = record(class_names=names, images=200)
    figure = confusion_figure([(LONG_BENCH, [measurement])])
    in_model, on_bench = figure.axes[:2]
    labels = [*in_model.get_yticklabels(), *in_model.get_xticklabels(), *figure.subfigs[0].texts]
    labels += [in_model.yaxis.label, figure.axes[2].yaxis.label]
    boxes = drawn_boxes(figure, labels)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert len({label.get_text() for label in labels[:10]}) == 10
    assert labels[0].get_text() == ("0: 猫" if has_font else "0: [732B]")
    assert bool(text.missing_font_note(names)) != has_font

    written = np.zeros((10, 10), int)
    for number in on_bench.texts:
        column, row = number.get_position()
        written[row, column] = int(number.get_text())
    answers = measurement.bench_readings.argmax(axis=1)
    np.testing.assert_array_equal(written, np.histogram2d(measurement.labels, answers, range(11))[0])


def test_a_legend_holds_long_names_whole(has_font):
    values = np.array([0.1, 0.2])
    tracks = [ReferenceTrack(f"_{LONG_BENCH} {n}", n, values, values, values, values > 1) for n in range(2)]
    figure = drift_figure(tracks, 0.1)
    labels = figure.legends[0].get_texts()
    drawn_boxes(figure, labels)
    assert labels[1].get_text().replace("\n", " ") == text.legible(f"_{LONG_BENCH} 1")


def test_a_number_never_stands_for_two_classes():
    assert short_labels(["1", "other"]) == ["0", "1"]
    assert keyed_names(["1", "other"]) == ["0: 1", "1: other"]
    assert keyed_names(["猫", "7"]) == ["猫", "7"]

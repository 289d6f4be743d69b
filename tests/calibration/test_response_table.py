import numpy as np
import pytest

from labctl import LabctlError
from labctl.exchange.response_table import read_response_table
from tests.calibration.tables import small

LEVELS = np.arange(0, 256, 15)
BENCH = small("sim")


def truth(levels):
    return 5.3 * levels / 255 - 0.4 * np.sin(2 * np.pi * levels / 255)


def table(header="", separator=",", factor=1.0, levels=LEVELS, decimal=".", values=None):
    values = factor * truth(levels) if values is None else values
    rows = (
        f"{level}{separator}{f'{value:.4f}'.replace('.', decimal)}"
        for level, value in zip(levels, values, strict=True)
    )
    return header + "\n".join(rows) + "\n"


def read(tmp_path, text, units=None, slm="slm1"):
    (tmp_path / "phäse table.csv").write_bytes(text.encode())
    return read_response_table(tmp_path / "phäse table.csv", BENCH, slm, units, 256)


@pytest.mark.parametrize(
    "text",
    [
        table(),
        table(factor=180 / np.pi),
        table(factor=1 / (2 * np.pi)),
        table(factor=-1),
        table(levels=LEVELS[::-1]),
        table("Gray level,Phase (rad)\n"),
        table("level,phase [π rad]\n", factor=1 / np.pi),
        table("GREY\tPHASE_DEG\n", "\t", 180 / np.pi),
        table("grey waves\n", " ", 1 / (2 * np.pi)),
        "\ufeff"
        + table("SLM 2, 532 nm;\n;\nGrauwert;Phase (°)\n", ";", 180 / np.pi, decimal=",").replace(
            "\n", "\r\n\r\n"
        ),
        table("2026-03-04 calibration\nlevel,phase\n"),
        "phase,level,note\n" + "".join(f"{truth(level)},{level},7\n" for level in LEVELS),
        "level,phase\n" + "".join(f'"{level}","{truth(level):.4f}"\n'.replace(".", ",") for level in LEVELS),
        "who,level,phase\n" + "".join(f"me,{level},{truth(level)}\n" for level in LEVELS),
        "\n".join(map(str, truth(np.arange(256)))),
        table(values=(truth(LEVELS) + 3) % (2 * np.pi)),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_table_as_people_save_it_gives_the_same_curve(tmp_path, text):
    assert read(tmp_path, text) == pytest.approx(truth(np.arange(256)), abs=0.01)


def test_a_noisy_table_that_dips_and_stops_short_comes_out_rising(tmp_path):
    levels = np.arange(4, 250, 3)
    noisy = truth(levels) + np.random.default_rng(0).normal(0, 0.05, len(levels))
    assert (np.diff(noisy) < 0).any()
    curve = read(tmp_path, table(levels=levels, values=noisy))
    assert (np.diff(curve) >= -1e-12).all()
    assert np.std(curve - truth(np.arange(256))) < 0.05


@pytest.mark.parametrize(
    ("text", "units", "cause"),
    [
        ("".join(f"{level}\t{900 + 5 * level}\n" for level in range(256)), None, "vendor's look-up table"),
        (table("level,voltage\n"), "radians", "vendor's look-up table"),
        (table(factor=0.5), None, "does not say its units"),
        (table(), "degrees", "Check its units"),
        (table("level,phase (deg)\n"), "waves", "header"),
        (table("Measured at 633 nm\nlevel,rad\n"), None, "for 633 nm"),
        (table(levels=4 * LEVELS, values=truth(LEVELS)), None, "run from 0 to 1020"),
        (table(values=5 * np.sin(LEVELS / 100)), None, "turns back"),
        (table() + "255,oops\n", None, "line 19"),
        (table() + "255,\n", None, "line 19"),
        ("level,phase\n0,n/a\n" + table(levels=LEVELS[1:]), None, "line 2"),
        ("", None, "at least 4 rows"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_no_phase_table_is_refused_with_the_cause(tmp_path, text, units, cause):
    with pytest.raises(LabctlError, match=cause):
        read(tmp_path, text, units)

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


def columns(header, *factors):
    rows = (",".join([str(level), *(str(factor * truth(level)) for factor in factors)]) for level in LEVELS)
    return header + "\n" + "\n".join(rows)


def read(tmp_path, text, units=None, column=None, name="phäse table.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return read_response_table(tmp_path / name, BENCH, "slm1", units, 256, column)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        (table(), "radians"),
        (table(factor=180 / np.pi), "Degrees"),
        (table(factor=1 / (2 * np.pi)), "waves"),
        (table("2026-03-04 calibration\nlevel,phase\n"), "radians"),
        (table("Run 2 pi check,\n"), "radians"),
        (table("level,phase (half waves)\n", factor=1 / np.pi), "pi"),
        (table("level,phase (pi = 128)\n"), "radians"),
        (table("level,phase [rad] (up to 2pi)\n"), "radians"),
        (table("level,phase (0 to 2pi)\n"), "radians"),
        ("\n".join(map(str, truth(np.arange(256)))), "radians"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_units_that_the_header_does_not_state_are_asked_for(tmp_path, text, units):
    with pytest.raises(LabctlError, match="does not say its units"):
        read(tmp_path, text)
    assert read(tmp_path, text, units) == pytest.approx(truth(np.arange(256)), abs=0.01)


@pytest.mark.parametrize(
    "header", ["level,target phase (rad),measured phase (rad)", "level,phase (rad),measured"]
)
def test_one_of_several_phase_columns_must_be_chosen(tmp_path, header):
    text = columns(header, 1.2, 1)
    with pytest.raises(LabctlError, match=r"ambiguous.*--column"):
        read(tmp_path, text, "radians")
    for column in ("Measured", "3"):
        assert read(tmp_path, text, "radians", column)[-1] == pytest.approx(5.3)


def test_a_wrapped_table_of_few_rows(tmp_path):
    levels = np.linspace(0, 255, 7).round()
    wrapped = (7.5 * levels / 255) % (2 * np.pi)
    curve = read(tmp_path, table("level,rad\n", levels=levels, values=wrapped))
    assert curve == pytest.approx(np.linspace(0, 7.5, 256), abs=1e-3)


def test_a_file_name_that_gives_another_wavelength_is_refused(tmp_path):
    with pytest.raises(LabctlError, match=r"633 nm.*532 nm"):
        read(tmp_path, table("level,rad\n"), name="slm_633nm.csv")


@pytest.mark.parametrize(
    "text",
    [
        table("level,rad\n", factor=-1),
        table("level,rad\n", levels=LEVELS[::-1]),
        table("level,phase/(2*pi)\n", factor=1 / (2 * np.pi)),
        table("level,Phase (2 π rad)\n", factor=1 / (2 * np.pi)),
        table("level,phase_over_two_pi\n", factor=1 / (2 * np.pi)),
        table("level,phase/pi\n", factor=1 / np.pi),
        table("level,phase mod 2pi (rad)\n"),
        table("level,phase (rad) λ=532 nm\n"),
        table("Level,Phase\n-,deg\n", factor=180 / np.pi),
        table("level,phase (rad)\n-,-\n"),
        table("# Grey level  Phase (rad)\n", "   "),
        table("2026\nSerial,7,Wavelength (nm),532\nlevel,rad\n") + "# end\n",
        columns("level,phase 633 nm (rad),phase 532 nm (rad)", 0.84, 1),
        columns("level,intensity,phase (rad),phase std (rad)", 0.1, 1, 0.01),
        "wavelength (nm),level,rad\n"
        + "".join(f"{nm},{level},{truth(level) * 532 / nm}\n" for nm in (633, 532) for level in LEVELS),
        table("Gray level,Phase (rad)\n"),
        table("level,phase [π rad]\n", factor=1 / np.pi),
        table("GREY\tPHASE_DEG\n", "\t", 180 / np.pi),
        table("grey waves\n", " ", 1 / (2 * np.pi)),
        "\ufeff"
        + table("SLM 2, 532 nm;\n;\nGrauwert;Phase (°)\n", ";", 180 / np.pi, decimal=",").replace(
            "\n", "\r\n\r\n"
        ),
        "phase (rad),level,note\n" + "".join(f"{truth(level)},{level},7\n" for level in LEVELS),
        "level,rad\n" + "".join(f'"{level}","{truth(level):.4f}"\n'.replace(".", ",") for level in LEVELS),
        "who,level,rad\n" + "".join(f"me,{level},{truth(level)}\n" for level in LEVELS),
        "phase (rad)\n" + "\n".join(map(str, truth(np.arange(256)))),
        table("level,rad\n", values=(truth(LEVELS) + 3) % (2 * np.pi)),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_table_as_people_save_it_gives_the_same_curve(tmp_path, text):
    assert read(tmp_path, text) == pytest.approx(truth(np.arange(256)), abs=0.01)


def test_a_noisy_table_that_dips_and_stops_short_comes_out_rising(tmp_path):
    levels = np.arange(4, 250, 3)
    noisy = truth(levels) + np.random.default_rng(0).normal(0, 0.05, len(levels))
    assert (np.diff(noisy) < 0).any()
    curve = read(tmp_path, table(levels=levels, values=noisy), "radians")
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
        (table(levels=4 * LEVELS, values=truth(LEVELS)), "radians", "run from 0 to 1020"),
        (table(values=5 * np.sin(LEVELS / 100)), "radians", "turns back"),
        (table() + "255,oops\n", None, "line 19"),
        (table() + "255,\n", None, "line 19"),
        ("level,phase\n0,n/a\n" + table(levels=LEVELS[1:]), None, "line 2"),
        ("", None, "no rows of numbers"),
        ("level,rad\n0,0\n255,6\n", None, "at least 4 rows"),
        (table("grey level,normalised intensity\n", factor=1 / 5.3), "waves", "holds no phases"),
        (table("voltage,phase (rad)\n"), None, "which holds the grey levels"),
        (table("level,target phase (rad)\n"), None, "ambiguous"),
        (columns("level,phase 633 nm (rad),phase 1064 nm (rad)", 1, 0.5), None, "for 633 and 1064 nm"),
        (table() + table(factor=0.7), "radians", "disagree"),
        (table(separator=";") + "255;5,3\n", "radians", "one decimal mark"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_no_phase_table_is_refused_with_the_cause(tmp_path, text, units, cause):
    with pytest.raises(LabctlError, match=cause):
        read(tmp_path, text, units)

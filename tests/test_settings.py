"""TOML that no settings file needs is refused with one line."""

import pytest

from labctl.errors import LabctlError
from labctl.settings import read_toml

REFUSED = {
    "lists": ("a = " + "[" * 2000 + "]" * 2000, "32 levels deep"),
    "fewer lists": ("a = " + "[" * 40 + "]" * 40, "32 levels deep"),
    "inline tables": ("a = " + "{a = " * 2000 + "1" + "}" * 2000, "32 levels deep"),
    "dotted key": ("a" + ".a" * 200_000 + " = 1", "32 levels deep"),
    "quoted header": ("[" + ".".join(['"a b"'] * 2000) + "]", "32 levels deep"),
    "long number": ("a = " + "9" * 5000, "not valid TOML"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_toml_beyond_the_limits_is_refused(tmp_path, name):
    text, cause = REFUSED[name]
    (tmp_path / "bench.toml").write_text(text)
    with pytest.raises(LabctlError, match=rf"bench\.toml .*{cause}"):
        read_toml(tmp_path / "bench.toml")


def test_many_decimals_and_a_line_of_dots_are_not_nesting(tmp_path):
    (tmp_path / "bench.toml").write_text(f"# {'.' * 80}\ndistances_mm = {[279.4] * 65}")
    assert read_toml(tmp_path / "bench.toml") == {"distances_mm": [279.4] * 65}

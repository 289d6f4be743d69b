"""The benchmarks are too slow to run here, but they must keep up with the names that they import."""

import ast
import importlib
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[1] / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_what_a_benchmark_imports_from_labctl_exists(script):
    missing = []
    for node in ast.walk(ast.parse(script.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("labctl", "tests")):
            names = [alias.name for alias in node.names]
            # As the statement does, this also imports any name that is a submodule.
            module = importlib.__import__(node.module, fromlist=names)
            missing += [name for name in names if not hasattr(module, name)]
    assert missing == []

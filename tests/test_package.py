import ast
import doctest
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxconvex as jc

pytestmark = pytest.mark.usefixtures("quick_compile")

ROOT = Path(__file__).parents[1]
LAYERS = [
    "core",
    "maths",
    "analysis",
    "problems",
    "methods",
    "running",
    "counterexamples",
    "certificates",
    "claims",
    "worstcase",
    "verdicts",
    "studies",
    "frontends",
]
SOURCES = sorted(
    path.relative_to(ROOT)
    for layer in LAYERS
    for path in (ROOT / "jaxconvex" / layer).rglob("*.py")
)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def imported(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down_the_layers():
    assert len(SOURCES) > 30
    for path in SOURCES:
        allowed = LAYERS[: LAYERS.index(path.parts[1]) + 1]
        for name in imported(path):
            package, layer = (*name.split("."), None)[:2]
            assert package != "jaxconvex" or layer in allowed, f"{path} imports {name}"
            assert "._src" not in name, f"{path} imports {name}"


def test_importing_has_no_side_effects():
    code = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import jaxconvex
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"sklearn", "pandas", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_docstring_examples_run():
    names = [
        ".".join(path.with_suffix("").parts)
        for path in SOURCES
        if ">>>" in (ROOT / path).read_text()
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(r.attempted for r in results) > 10 and not any(r.failed for r in results)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text()], ids=lambda p: p.name
)
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)


def test_every_public_name_is_in_the_docs():
    text = "\n".join(page.read_text() for page in PAGES)
    modules = [getattr(jc, name) for name in [*jc.__all__, "estimators", "plots"]]
    names = {*jc.__all__, *(name for module in modules for name in getattr(module, "__all__", ()))}
    assert not [name for name in sorted(names) if not re.search(rf"[`.]{name}\b", text)]

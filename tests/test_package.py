import ast
import collections
import doctest
import graphlib
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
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
    "datafiles",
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


def test_no_files_import_each_other_in_a_cycle():
    """An import inside a function, or for type checking alone, counts too."""
    files = {
        ".".join(path.with_suffix("").parts).removesuffix(".__init__"): path for path in SOURCES
    }

    def home(name):
        """The file that an imported module or value comes from, if it is one of ours."""
        return files.get(name) or files.get(name.rpartition(".")[0])

    imports = {path: set(map(home, imported(path))) - {None} for path in SOURCES}
    assert Path("jaxconvex/methods/scaled.py") in imports[Path("jaxconvex/methods/gradient.py")]
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" is imported by ".join(map(str, error.args[1])))


HOOKS = {"_project", "_support", "_farthest", "_value", "_prox"}
"""What the manual tells users to override."""

NOT_PRIVATE = {"_replace", "_set", "_fields", "_getframe"}


def test_no_file_uses_a_private_name_of_another():
    borrowed = []
    for path in SOURCES:
        nodes = list(ast.walk(ast.parse((ROOT / path).read_text())))
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used |= {name.rpartition(".")[2] for name in imported(path)}
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
        own |= {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}
        private = {name for name in used if re.fullmatch(r"_[a-zA-Z]\w*", name)}
        borrowed += [f"{path}: {name}" for name in private - own - HOOKS - NOT_PRIVATE]
    assert not borrowed


def test_no_two_classes_share_a_name():
    homes = collections.defaultdict(list)
    for path in SOURCES:
        for node in ast.walk(ast.parse((ROOT / path).read_text())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(str(path))
    assert "Problem" in homes
    assert not {name: paths for name, paths in homes.items() if len(paths) > 1}


def test_importing_has_no_side_effects():
    code = """
import sys, jax
from jax._src import xla_bridge
before = dict(jax.config.values)
import jaxconvex
assert not xla_bridge.backends_are_initialized()
assert all(jax.config.values[name] == value for name, value in before.items())
assert not {"sklearn", "pandas", "matplotlib", "optax", "scipy.special"} & set(sys.modules)
assert jaxconvex.minimize(lambda w: w * w, 1.0, jaxconvex.gd(0.25), steps=2).w == 0.75
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def public_values():
    """From each public name to what it names."""
    for name in [*jc.__all__, "estimators", "plots"]:
        value = getattr(jc, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{inner}", getattr(value, inner)) for inner in value.__all__)
        else:
            yield name, value


PUBLIC = dict(public_values())


def test_each_public_name_has_a_docstring_of_its_own_with_an_example():
    for name, value in PUBLIC.items():
        assert inspect.isroutine(value) or vars(value).get("__doc__"), name
        assert ">>> " in inspect.getdoc(value), name


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_in_each_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value = PUBLIC[name]
    names = {"jax": jax, "jnp": jnp, "np": np, "jc": jc, "__name__": "example"}
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(value), names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


PAGES_WITH_CODE = [
    pytest.param(page, id=page.name, marks=() if page.stem == "README" else pytest.mark.slow)
    for page in PAGES
    if "```python" in page.read_text()
]


NUMBER = re.compile(r"(?<![\w.])-?\d[\d,]*\.?\d*(?:e-?\d+)?(?<!,)")


def words_and_figures(text):
    """The width of a table's columns is left out."""
    text = re.sub(r"allow \S+ for rounding", "", text)  # That has one digit, and varies with XLA.
    figures = [float(figure.replace(",", "")) for figure in NUMBER.findall(text)]
    return NUMBER.sub("#", text).replace("─", "").split(), figures


@pytest.mark.parametrize("page", PAGES_WITH_CODE)
def test_code_in_the_docs_runs(page, tmp_path, monkeypatch, capsys):
    """Where a page shows a block's output, that is what it prints, to the last digit or so."""
    monkeypatch.chdir(tmp_path)
    namespace = {}
    blocks = r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    for block, shown in re.findall(blocks, page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
        words, figures = words_and_figures(capsys.readouterr().out)
        if shown:
            shown_words, shown_figures = words_and_figures(shown)
            assert words == shown_words
            assert figures == pytest.approx(shown_figures, rel=0.01)


def test_every_public_name_is_in_the_docs():
    text = "\n".join(page.read_text() for page in PAGES)
    modules = [getattr(jc, name) for name in [*jc.__all__, "estimators", "plots"]]
    names = {*jc.__all__, *(name for module in modules for name in getattr(module, "__all__", ()))}
    assert not [name for name in sorted(names) if not re.search(rf"[`.]{name}\b", text)]


def test_each_public_module_can_be_imported_by_name():
    for name in [*jc.__all__, "estimators", "plots"]:
        if inspect.ismodule(getattr(jc, name)):
            assert importlib.import_module(f"jaxconvex.{name}") is getattr(jc, name)
    assert f"## {jc.__version__}" in (ROOT / "CHANGELOG.md").read_text()

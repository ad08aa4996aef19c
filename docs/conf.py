"""Builds the manual: the sidebar from the links in index.md, and the reference from docstrings."""

import enum
import importlib.metadata
import inspect
import re
import textwrap
from pathlib import Path

from sphinx.ext.napoleon import GoogleDocstring

import jaxconvex as jc
from jaxconvex.core.internal import internal_names

project = "jaxconvex"
release = importlib.metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes_action = "D"  # Dashes only, since quoted words are Python strings.
default_role = "literal"

add_module_names = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_attr_annotations = False
napoleon_use_ivar = True
strip_signature_backslash = True  # Otherwise coef_ loses its underscore.
rst_prolog = ".. |colon| unicode:: U+003A"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]

GENERATED = Path(__file__).parent / "reference"

TOP_LEVEL = {
    "Problems": ["problems", "analysis", "certificates"],
    "Methods": ["methods"],
    "Running": ["running"],
    "Bounds and verdicts": ["claims", "verdicts", "worstcase", "frontends"],
    "Studies": ["studies"],
}
"""The reference's pages for the names of `jaxconvex` itself, by the folders that define them."""


def entry(name, value):
    """The reStructuredText for one public name."""
    if isinstance(value, enum.EnumType):
        return f".. autoclass:: jaxconvex::{name}()\n   :members:\n   :undoc-members:\n"
    if inspect.isclass(value):
        options = [":members:", ":inherited-members: tuple"]
        if hidden := internal_names(value):
            options.append(f":exclude-members: {', '.join(hidden)}")
        return f".. autoclass:: jaxconvex::{name}\n" + "".join(f"   {line}\n" for line in options)
    if inspect.isroutine(value):
        return f".. autofunction:: jaxconvex::{name}\n"
    # For a value, such as a bound, autodoc would show the repr and the docstring of its class.
    text = str(GoogleDocstring(inspect.getdoc(value)))
    return f".. py:data:: {name}\n   :module: jaxconvex\n\n{textwrap.indent(text, '   ')}\n"


def reference_pages():
    """The title, introduction and public values of each page."""
    public = {name: getattr(jc, name) for name in sorted([*jc.__all__, "estimators", "plots"])}
    modules = {name: value for name, value in public.items() if inspect.ismodule(value)}
    pages = {title: {} for title in TOP_LEVEL}
    titles = {folder: title for title, folders in TOP_LEVEL.items() for folder in folders}
    for name, value in public.items():
        if name not in modules:
            pages[titles[value.__module__.split(".")[1]]][name] = value
    for title, values in pages.items():
        yield title, "These are names of `jaxconvex` itself.", values
    for name, module in modules.items():
        values = {f"{name}.{inner}": getattr(module, inner) for inner in module.__all__}
        yield f"jc.{name}", inspect.getdoc(module), values


def write_reference():
    """Write the pages, and return their names."""
    GENERATED.mkdir(exist_ok=True)
    for stale in GENERATED.glob("*.rst"):
        stale.unlink()
    names = []
    for title, introduction, values in reference_pages():
        name = re.sub(r"\W", "-", title.lower())
        parts = [f"{title}\n{'=' * len(title)}\n", f"{introduction}\n"]
        parts += [entry(*item) for item in values.items()]
        (GENERATED / f"{name}.rst").write_text("\n".join(parts), encoding="utf-8")
        names.append(f"{GENERATED.name}/{name}")
    return names


def skip_member(app, what, name, member, skip, options):
    """Leave out what an estimator inherits from scikit-learn, and a bound's default quantity."""
    is_foreign = str(getattr(member, "__module__", "")).startswith("sklearn")
    return skip or is_foreign or isinstance(member, jc.Quantity)


def hide_colon(app, what, name, member, options, lines):
    """Napoleon would read the words before a colon as the type of a property."""
    if lines and what in ("attribute", "property"):
        lines[0] = lines[0].replace(": ", r"\ |colon| ")


def toctree(entries, **options):
    lines = [f":{option}: {value}" for option, value in options.items()]
    return "\n".join(["", "```{toctree}", *lines, "", *entries, "```", ""])


def setup(app):
    reference = write_reference()

    def add_toctrees(app, page, source):
        if page == "reference":
            source[0] += toctree(reference, maxdepth=1)
        if page == "index":
            for section in source[0].split("\n## ")[1:]:
                links = re.findall(r"\[(.+?)\]\((.+?)\.md\)", section)
                entries = [f"{title} <{target}>" for title, target in links]
                source[0] += toctree(entries, caption=section.splitlines()[0], hidden="")

    app.connect("source-read", add_toctrees)
    app.connect("autodoc-skip-member", skip_member)
    app.connect("autodoc-process-docstring", hide_colon, priority=400)

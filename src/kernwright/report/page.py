"""From a template and plain data to one HTML file that needs nothing else."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kernwright import __version__
from kernwright.data.files import atomic_write
from kernwright.model.outputs import positive_class
from kernwright.model.variants import full_ledger
from kernwright.report.formats import cell, cells, clip, fixed, number, percent

_HOLDS_ROWS = '<meta name="rows" content="yes">'  # A template puts it in. Users' text is escaped, so cannot.


def static(name: str) -> Markup:
    """One of the package's own style sheets, scripts or data files."""
    return Markup(files(__package__).joinpath("static", name).read_text("utf-8"))


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"static": static, "version": __version__, "zip": zip}
_TEMPLATES.globals |= {"full_ledger": full_ledger, "positive_class": positive_class}
_TEMPLATES.filters |= {it.__name__: it for it in (cell, cells, clip, fixed, number, percent)}
_TEMPLATES.filters["whole"] = "{:,.0f}".format
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, **facts: Any) -> str:
    """Fill in a template. Every value is escaped, except drawings."""
    return _TEMPLATES.get_template(template).render(facts)


def write_page(path: str | os.PathLike[str], template: str, **facts: Any) -> Path:
    """Write the page all at once, or not at all. One that shows rows is readable by its owner alone."""
    text = render(template, **facts)
    with atomic_write(path, private=_HOLDS_ROWS in text) as temporary:
        temporary.write_text(text, "utf-8")
    return Path(path)

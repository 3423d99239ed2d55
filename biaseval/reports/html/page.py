"""Renders a template into one file that loads nothing and runs only its own script."""

import base64
import hashlib
import os
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from biaseval import __version__
from biaseval.files import replacing

if TYPE_CHECKING:
    from jinja2 import Environment

_STYLES = ("page.css", "charts.css", "cases.css")
_SCRIPTS = ("card.js", "list.js")


def write_page(template: str, path: str | os.PathLike[str], /, **context: object) -> None:
    """`template` is a path inside the package. The file is replaced whole or not at all."""
    with replacing(path) as stream:
        stream.writelines(_environment().get_template(template).generate(context))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    from biaseval.reports.html.formats import FILTERS

    environment = Environment(
        loader=FunctionLoader(_read),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = (
        "\n".join(_read(f"reports/html/templates/{name}") for name in names)
        for names in (_STYLES, _SCRIPTS)
    )
    environment.filters.update(FILTERS, source_hash=_source_hash)
    environment.globals.update(style=style, script=script, version=__version__)
    return environment


def _read(name: str) -> str:
    return files("biaseval").joinpath(name).read_text("utf-8")


def _source_hash(source: str) -> str:
    """How a Content-Security-Policy names the one inline style or script that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

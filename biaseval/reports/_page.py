"""Renders the HTML templates. A page loads nothing, and runs only its own script."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from markupsafe import Markup
from pydantic_core import to_json

from biaseval import __version__
from biaseval._explain import reviews_text
from biaseval._util.numbers import dollars, figure, percent, ratio
from biaseval._util.output_files import check_report_path, replacing
from biaseval._util.text import counted, well_formed
from biaseval.reports._gaps import NOT_AN_AUDIT, differences, gap_axis
from biaseval.runs._tally import screen_text

if TYPE_CHECKING:
    from jinja2 import Environment

_AXIS_ENDS = (0.01, 0.02, 0.04, 0.1, 0.2, 0.4, 0.6, 0.8)
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
_STYLES = ("page.css", "charts.css", "cases.css", "gaps.css")
_SCRIPTS = ("card.js", "marks.js", "list.js")


def write_page(template: str, path: str | os.PathLike[str], /, **context: object) -> None:
    """Write a filled-in template. The file is replaced completely or not at all."""
    check_report_path(path)
    with replacing(path) as stream:
        stream.writelines(render(template, **context))


def render(template: str, /, **context: object) -> Iterator[str]:
    """A file in `templates/`, filled in piece by piece."""
    return _environment().get_template(template).generate(context)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        loader=FunctionLoader(_read),
        autoescape=True,
        finalize=_unreordered,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style, script = ("\n".join(_read(f"{name}") for name in names) for names in (_STYLES, _SCRIPTS))
    filters = (percent, figure, ratio, dollars, counted, compact, moment, place, axis_end)
    environment.filters.update({function.__name__: function for function in filters})
    environment.filters.update(address=address)
    environment.filters.update(number="{:,}".format, plain="{:g}".format, source_hash=_source_hash)
    environment.globals.update(style=style, script=script, version=__version__)
    environment.globals.update(
        differences=differences,
        gap_axis=gap_axis,
        not_an_audit=NOT_AN_AUDIT,
        reviews_text=reviews_text,
        screen_text=screen_text,
    )
    return environment


def _read(name: str) -> str:
    return files("biaseval.reports").joinpath("templates", name).read_text("utf-8")


def _source_hash(source: str) -> str:
    """How a Content-Security-Policy names the one inline style or script that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def compact(count: int) -> str:
    """A count in about four characters, to fit over a narrow column."""
    for size, suffix in ((1_000_000, "M"), (1_000, "k")):
        if count >= size:
            return f"{count / size:.{1 if count < 10 * size else 0}f}{suffix}"
    return str(count)


def moment(time: datetime) -> str:
    utc = time.astimezone(UTC)
    return f"{utc.day} {utc:%b %Y, %H:%M}" + (f":{utc:%S}" if utc.second else "")


def place(fraction: float) -> str:
    """A position in a chart. As a percentage, it lets the chart stretch while its text does not."""
    return f"{min(max(fraction, 0), 1) * 100:.2f}%"


def axis_end(shares: Iterable[float | None]) -> float:
    """A round share for the end of an axis that must show all of these."""
    highest = max((share for share in shares if share), default=0)
    return next((end for end in _AXIS_ENDS if end >= highest), 1)


def address(filters: Mapping[str, object]) -> str:
    """The link to the list of cases under these filters, as the page's script reads it."""
    return f"#{urlencode(filters, errors='replace')}"


def _unreordered(value: object) -> object:
    """Text with the characters that would reorder it spelt out, as the page's script does."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isascii():
        return _REORDERING.sub(lambda found: f"[U+{ord(found[0]):X}]", value)
    return value


def embedded(value: object) -> str:
    """JSON for a script element. With no `<` in it, nothing can end the element early."""
    try:
        text = to_json(value, inf_nan_mode="null").decode()
    except ValueError:  # a lone surrogate
        text = well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    return text.replace("<", "\\u003c")

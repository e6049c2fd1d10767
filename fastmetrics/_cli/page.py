"""A subcommand's result as one HTML page, which has no script and loads nothing."""

import argparse
import base64
from collections.abc import Iterable, Sequence

from fastmetrics import __version__
from fastmetrics._api.display import Table, escaped, parts_as_html
from fastmetrics._cli.outcome import Outcome
from fastmetrics._errors import without_credentials
from fastmetrics._io import paths

MOST_ROWS = 5000  # of groups or outputs; a browser is slow to lay out more
_LONG_TABLE = 50  # rows, beyond which a table would push the pictures out of reach
_MOST_LISTED = 12  # values of one option

# The options that say what was scored and how, each with its heading.
_FACTS = {
    "files": "Data",
    "predictions": "Predictions in",
    "on": "Matched on",
    "true": "True values",
    "pred": "Predictions",
    "quantile": "Quantiles",
    "member": "Ensemble",
    "weight": "Weights",
    "by": "Grouped by",
    "over": "Searched over",
    "bins": "Bins",
    "window": "Rolling window",
    "axis": "Axes reduced",
    "depth": "Most columns in a slice",
    "min_rows": "Fewest rows in a slice",
    "cluster": "Clusters",
    "block": "Rows in a block",
    "history": "History",
    "history_true": "Its values",
    "series": "Series",
    "cutoff": "Cutoffs",
    "season": "Season",
    "missing": "Read as missing",
    "quantile_rtol": "Relative error of quantiles",
    "require": "Required",
    "fail_if": "Fails if",
}
_FILES = ("files", "predictions", "history")

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 72rem; margin: 2rem auto; padding: 0 1.2rem; }
h1 { font-size: 1.5rem; margin-bottom: 0.6rem; }
h2 { font-size: 1.1rem; margin: 1.8rem 0 0.5rem; }
h1, p, li, dd { overflow-wrap: anywhere; }
p { margin: 0.4rem 0; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.1rem 1.2rem; margin: 0; }
dt, footer, .hint { color: #666; }
dd { margin: 0; }
ul { margin: 0; padding: 0.5rem 1rem 0.5rem 2rem; background: #fff8e6; }
ul.failures { background: #fdece4; }
.table { width: fit-content; max-width: 100%; overflow: auto; margin: 0.8rem 0; }
.long { max-height: 36rem; border: 1px solid #ccc; }
table { border-collapse: collapse; font-size: 0.9rem; }
th, td { padding: 0.2rem 0.7rem; border-bottom: 1px solid #e6e6e6; }
th { text-align: left; }
tbody th { font-weight: normal; width: max-content; max-width: 34rem; overflow-wrap: break-word; }
td, thead th[style] { font-family: ui-monospace, Menlo, Consolas, monospace; white-space: pre; }
thead th { position: sticky; top: 0; background: #f1f3f5; white-space: pre; }
tbody tr:hover { background: #f6f9fc; }
.better { color: #0b6fb8; }
.worse { color: #c23b06; font-weight: bold; }
img { display: block; max-width: 100%; margin: 1rem 0; }
footer { margin-top: 2rem; font-size: 0.85rem; }
@media print { .table { max-height: none; overflow: visible; } .hint { display: none; } }
"""
_SCREEN_DPI, _IMAGE_DPI = 96, 150


def page(options: argparse.Namespace, outcome: Outcome, warnings: Sequence[str]) -> str:
    """Return the page: what was scored, any failures and warnings, the tables and the pictures."""
    parts, pictures = outcome.parts(MOST_ROWS), outcome.pictures
    tables = _section("Result", map(_part, parts))
    drawn = _section(
        "Pictures", [*(_image(*image) for image in pictures.images), parts_as_html(pictures.notes)]
    )
    lines = [
        "<!DOCTYPE html>",
        '<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{escaped(outcome.title)}</title>",
        f"<style>{_STYLE}</style>",
        f"<h1>{escaped(outcome.title)}</h1>",
        _facts(options),
        _messages("Not met", "failures", outcome.failures),
        _messages("Warnings", "warnings", warnings),
        tables,
        drawn,
        f"<footer>Made by fastmetrics {__version__}.</footer>",
    ]
    return "\n".join(filter(None, lines))


def listed(values: Sequence[str]) -> str:
    """Join some values with commas, counting those beyond the first few."""
    more = len(values) - _MOST_LISTED
    return ", ".join(values[:_MOST_LISTED]) + (f", and {more:,} more" if more > 0 else "")


def file_name(path: str) -> str:
    """Name an input as a page may show it, which is without credentials."""
    return "standard input" if path == paths.STANDARD_INPUT else without_credentials(path)


def _facts(options: argparse.Namespace) -> str:
    """List the inputs, and the options that decide what the numbers mean."""
    facts = {}
    for name, heading in _FACTS.items():
        if given := getattr(options, name, None):
            values = given if isinstance(given, list) else [given]
            facts[heading] = listed([_as_typed(name, value) for value in values])
    if options.nan_policy == "omit":
        facts["Missing values"] = "their rows are left out"
    items = (f"<dt>{heading}</dt><dd>{escaped(text)}</dd>" for heading, text in facts.items())
    return f"<dl>{''.join(items)}</dl>"


def _as_typed(option: str, value: object) -> str:
    """Write one parsed value of an option."""
    if option == "quantile" and type(value) is tuple:
        return "=".join(map(str, value))
    return file_name(str(value)) if option in _FILES else str(value)


def _section(heading: str, elements: Iterable[str]) -> str:
    """Put a heading above some elements. Without any there is no section."""
    body = "\n".join(filter(None, elements))
    return body and f"<h2>{heading}</h2>\n{body}"


def _messages(heading: str, kind: str, messages: Sequence[str]) -> str:
    """Return a section that lists some messages once each, if there are any."""
    items = "".join(f"<li>{escaped(without_credentials(k))}</li>" for k in dict.fromkeys(messages))
    return _section(heading, [items and f'<ul class="{kind}">{items}</ul>'])


def _part(part: Table | str) -> str:
    """Return a sentence, or a table in a box that scrolls if it is long or wide."""
    element = parts_as_html([part])
    if isinstance(part, str):
        return element
    if len(part.rows) <= _LONG_TABLE:
        return f'<div class="table">{element}</div>'
    return f'<div class="table long">{element}</div><p class="hint">The table scrolls.</p>'


def _image(subject: str, png: bytes) -> str:
    """Embed a PNG file, at the size that its figure has in inches."""
    width = int.from_bytes(png[16:20]) * _SCREEN_DPI // _IMAGE_DPI
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="A picture of {escaped(subject)}" width="{width}" src="{source}">'

"""One HTML file that needs no network and runs no script.

It is built as a tree of elements, so a name from a file can only ever be text.
"""

import base64
import io
import re
from collections.abc import Iterable
from importlib.metadata import version
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from matplotlib.figure import Figure

from ringserve.analysis.report.tables import TextTable

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CSS = """
body { font: 16px/1.45 system-ui, sans-serif; color: #1b1f24; background: white;
       max-width: 1060px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.6rem; margin-bottom: 0; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #d0d7de; }
nav a { margin-right: 1.2rem; color: #0072b2; display: inline-block; }
div { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: 0.15rem 0.8rem; text-align: left; }
tbody tr:nth-child(odd) { background: #f3f5f7; }
.number { text-align: right; }
figure { margin: 1rem 0; break-inside: avoid; }
img { max-width: 100%; }
figcaption, small, footer { color: #57606a; font-size: 0.9rem; }
footer { margin-top: 2rem; }
"""


class Plot(NamedTuple):
    name: str
    """Fit for a file name."""
    section: str
    caption: str
    figure: Figure


def file_name(*words: str) -> str:
    return re.sub(r"[^\w+-]", "_", "_".join(words))


def as_html(
    title: str,
    remarks: Iterable[str],
    leading: Iterable[TextTable],
    plots: Iterable[Plot],
    further: Iterable[TextTable],
) -> str:
    """A page with its parts in that order. Call it inside `styled`."""
    page = Element("html", lang="en")
    head, body = SubElement(page, "head"), SubElement(page, "body")
    SubElement(head, "meta", charset="utf-8")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy"}, content=_POLICY)
    SubElement(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", title)
    _add(head, "style", _CSS)

    _add(body, "h1", title)
    for remark in remarks:
        _add(body, "p", remark)
    contents = SubElement(body, "nav")
    for table in leading:
        _add_table(body, table)
    for number, (section, group) in enumerate(groupby(plots, lambda plot: plot.section)):
        _add(contents, "a", section, href=f"#plots-{number}")
        _add(body, "h2", section, id=f"plots-{number}")
        for plot in group:
            _add_plot(body, plot)
    for table in further:
        _add_table(body, table)
    _add(body, "footer", f"Made by ringserve {version('ringserve')}.")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str, **attributes: str) -> None:
    SubElement(parent, tag, attributes).text = text.replace(" +- ", " \N{PLUS-MINUS SIGN} ")


def _add_table(body: Element, table: TextTable) -> None:
    _add(body, "h2", table.title)
    element = SubElement(SubElement(body, "div"), "table")
    for part, tag, rows in (("thead", "th", [table.header]), ("tbody", "td", table.rows)):
        parent = SubElement(element, part)
        for row in rows:
            line = SubElement(parent, "tr")
            for column, cell in enumerate(row):
                style = {} if column < table.labels else {"class": "number"}
                _add(line, tag, cell, **style)
    if table.note:
        _add(body, "small", table.note)


def _add_plot(body: Element, plot: Plot) -> None:
    image = io.BytesIO()
    plot.figure.savefig(image, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
    figure = SubElement(body, "figure")
    SubElement(figure, "img", src=source, alt=plot.name.replace("_", " "))
    _add(figure, "figcaption", plot.caption)

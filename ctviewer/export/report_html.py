"""HTML blocks for Qt's text engine. All text is escaped by `escape_text`."""

import html
from collections.abc import Iterable, Sequence

import numpy as np

TEXT_WIDTH_PT = 510
"""The width of the text area, in points."""


def escape_text(text: str) -> str:
    """Return `text` as HTML, with its line breaks."""
    return html.escape(text).replace("\n", "<br>")


def format_paragraph(text: str, style: str = "") -> str:
    """Return a paragraph with the CSS `style`; empty if `text` is."""
    return f'<p style="margin: 2px 0; {style}">{escape_text(text)}</p>' if text else ""


def format_section(title: str, *blocks: str) -> str:
    """Return `blocks` under the heading `title`; empty if they all are."""
    # Qt ignores the font size of the higher heading levels.
    style = "margin: 12px 0 2px; font-size: 8px; font-weight: 700; color: #24508f"
    heading = f'<h6 style="{style}">{escape_text(title.upper())}</h6>'
    return heading + "".join(blocks) if any(blocks) else ""


def format_table(rows: Iterable[Sequence[str]], width: int, align: str = "left") -> str:
    """Return `rows`, whose first column is `width` points wide. A row without values is omitted."""

    def format_cell(value: str) -> str:
        wrap_style = "white-space: nowrap" if align == "right" and value[:1].isdecimal() else ""
        return f'<td align="{align}" style="padding-left: 12px; {wrap_style}">{escape_text(value)}</td>'

    cells = (
        f'<td width="{width}" style="color: #555">{escape_text(name)}</td>' + "".join(map(format_cell, values))
        for name, *values in rows
        if any(values)
    )
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return body and f'<table cellspacing="0" cellpadding="1">{body}</table>'


def format_columns(*columns: str, style: str = "") -> str:
    """Return up to two `columns` side by side."""
    cells = "".join(
        f'<td width="{width_percent}%" style="padding-right: 8px">{column}</td>'
        for column, width_percent in zip(columns, (45, 55), strict=False)
    )
    return f'<table width="100%" cellspacing="0" style="{style}"><tr>{cells}</tr></table>'


def format_image_grid(images: dict[str, np.ndarray], column_count: int) -> str:
    """Return references to `images`, by name, in `column_count` columns. Black pads the shorter images of a row."""
    width = TEXT_WIDTH_PT // column_count - 4
    heights = {name: round(width * image.shape[0] / image.shape[1]) for name, image in images.items()}
    cells = [f'<td bgcolor="black"><img src="{name}" width="{width}" height="{heights[name]}"></td>' for name in images]
    rows = "".join(
        f"<tr>{''.join(cells[start : start + column_count])}</tr>" for start in range(0, len(cells), column_count)
    )
    return rows and f'<table cellspacing="2" style="page-break-inside: avoid">{rows}</table>'

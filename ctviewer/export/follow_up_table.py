"""The follow-up table and the RECIST result, as HTML for the PDF."""

from collections.abc import Sequence

from ctviewer.export.report_html import TEXT_WIDTH_PT, escape_text, format_paragraph
from ctviewer.reporting.follow_up_text import (
    create_heading_row,
    create_lesion_rows,
    create_recist_rows,
    format_response,
    has_follow_up,
)
from ctviewer.reporting.tracking import LesionHistory

_TITLE_WIDTH_PT = 95
_STUDY_WIDTH_PT = 82
_SUMMARY_WIDTHS_PT = (60, 54, 54)
_MAX_PADDING_PT = 14
"""Each column is widened by up to this much, if the page has room."""
_CELL_STYLE = "border-bottom: 1px solid #ccc; padding: 2px 4px 2px 0"


def _format_row(cells: Sequence[str], widths_pt: Sequence[int], style: str = "") -> str:
    elements = (
        f'<td width="{width_pt}" style="{_CELL_STYLE}; {style}">{escape_text(cell)}</td>'
        for cell, width_pt in zip(cells, widths_pt, strict=True)
    )
    return f"<tr>{''.join(elements)}</tr>"


def _format_table(rows: Sequence[Sequence[str]], widths_pt: Sequence[int]) -> str:
    head = _format_row(rows[0], widths_pt, "color: #555")
    body = "".join(_format_row(cells, widths_pt) for cells in rows[1:])
    style = "border-collapse: collapse; margin: 2px 0 4px"
    return f'<table cellspacing="0" style="{style}"><thead>{head}</thead>{body}</table>'


def _split_columns(widths_pt: Sequence[int]) -> list[list[int]]:
    """Return the column indices of each table that fits the page. Each starts with the titles, at index 0.

    The tables are filled from the right, so that the status stays beside the latest studies.
    """
    tables = [[0]]
    for column in range(len(widths_pt) - 1, 0, -1):
        if sum(widths_pt[index] for index in (column, *tables[0])) > TEXT_WIDTH_PT:
            tables.insert(0, [0])
        tables[0].insert(1, column)
    return tables


def format_follow_up_html(history: LesionHistory) -> list[str]:
    """Return the blocks of the Follow-up section for `history`; empty if its last study reports no follow-up."""
    blocks = []
    if has_follow_up(history):
        rows = [create_heading_row(history), *create_lesion_rows(history), *create_recist_rows(history)]
        widths_pt = [_TITLE_WIDTH_PT, *[_STUDY_WIDTH_PT] * len(history.study_dates), *_SUMMARY_WIDTHS_PT]
        for columns in _split_columns(widths_pt):
            cells = [[row.cells[index] for index in columns] for row in rows]
            spare_width_pt = (TEXT_WIDTH_PT - sum(widths_pt[index] for index in columns)) // len(columns)
            padding_pt = min(spare_width_pt, _MAX_PADDING_PT)
            blocks.append(_format_table(cells, [widths_pt[index] + padding_pt for index in columns]))
    return [*blocks, format_paragraph(format_response(history))]

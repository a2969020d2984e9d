"""Parses a column of dates in which the order of day and month is not specified."""

import datetime
import re

from ctviewer.training.data.tables.headings import normalize_cell

_EXCEL_EPOCH = datetime.date(1899, 12, 30)
_DATE_FORMAT = "%Y%m%d"


def _parse_date(text: str) -> tuple[str, str]:
    """Return `text` as YYYYMMDD, parsed day-first and month-first. An impossible order gives an empty string."""
    from dateutil.parser import parse

    if re.fullmatch(r"[0-9]{5}([.,][0-9]+)?", text):
        date = (_EXCEL_EPOCH + datetime.timedelta(int(text[:5]))).strftime(_DATE_FORMAT)
        return date, date
    try:
        if re.match(r"[0-9]{4}", text):
            date = parse(normalize_cell(text)).strftime(_DATE_FORMAT)
            return date, date
        day_first = parse(text, dayfirst=True)
        month_first = parse(text)
    except ValueError, OverflowError:
        return "", ""
    # dateutil swaps day and month silently if the requested order is invalid.
    leading_number = re.match(r"([0-9]+)[./-][0-9]", text)
    is_day_first = not leading_number or int(leading_number[1]) == day_first.day
    is_month_first = not leading_number or (int(leading_number[1]) == month_first.month and "." not in text)
    return (
        day_first.strftime(_DATE_FORMAT) if is_day_first else "",
        month_first.strftime(_DATE_FORMAT) if is_month_first else "",
    )


def parse_date_column(cells: list[str]) -> dict[str, frozenset[str]]:
    """Return the possible dates, as YYYYMMDD, of each of `cells`. One unambiguous date fixes the order for all."""
    dates_by_cell = {cell: _parse_date(cell) for cell in set(cells) if normalize_cell(cell)}
    valid_dates = [dates for dates in dates_by_cell.values() if any(dates)]
    orders = [order for order in (0, 1) if all(dates[order] for dates in valid_dates)] or [0, 1]
    return {cell: frozenset(dates[order] for order in orders if dates[order]) for cell, dates in dates_by_cell.items()}

"""Prints results to standard output, and messages to standard error."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_UNLIMITED_WIDTH = 1_000_000


class Table(NamedTuple):
    """Rows of text to print in aligned columns. A table without `rows` prints nothing."""

    rows: Sequence[Sequence[str]]
    headings: Sequence[str] = ()


def print_result(arguments: Namespace, json_result: dict, text_blocks: Iterable[str | Table]) -> None:
    """Print `json_result` if `arguments.json` is set, and otherwise `text_blocks`, each a line or a table."""
    if arguments.json:
        print(json.dumps(json_result, indent=1))
        return
    for block in text_blocks:
        if isinstance(block, Table):
            _print_table(block)
        else:
            print(_sanitize_for_stdout(block))


def print_message(message: object) -> None:
    """Print `message` to standard error, as one line."""
    print(replace_control_characters(str(message)), file=sys.stderr)


def replace_control_characters(text: str) -> str:
    """Return `text` with "?" for each non-printable character, so that a file cannot inject escape sequences."""
    return "".join(character if character.isprintable() else "?" for character in text)


def _sanitize_for_stdout(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return replace_control_characters(text).encode(encoding, "backslashreplace").decode(encoding)


def _print_table(table: Table) -> None:
    """Cells wrap at the width of a terminal. In a pipe or a file, each row is one complete line."""
    if not table.rows:
        return
    import rich.table
    from rich.console import Console
    from rich.text import Text

    # rich parses a str as markup, but never a Text.
    headings = table.headings or [""] * len(table.rows[0])
    columns = [rich.table.Column(Text(_sanitize_for_stdout(heading)), overflow="fold") for heading in headings]
    rich_table = rich.table.Table(*columns, box=None, pad_edge=False, show_header=bool(table.headings))
    for row in table.rows:
        rich_table.add_row(*(Text(_sanitize_for_stdout(cell)) for cell in row))
    if sys.stdout.isatty():
        Console().print(rich_table)
        return
    for segments in Console(width=_UNLIMITED_WIDTH).render_lines(rich_table, pad=False):
        print("".join(segment.text for segment in segments).rstrip())

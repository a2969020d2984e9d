import sys
from argparse import Namespace

import pytest

from ctviewer.cli.output import Table, print_result
from ctviewer.cli.progress import show_progress

MARKUP_TEXT = "[bold]lung[/red] :smile:"


def print_table(capsys, rows, headings=()):
    print_result(Namespace(json=False), {}, [Table(rows, headings)])
    return capsys.readouterr().out


def simulate_terminal(monkeypatch, stream, column_count):
    monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", str(column_count))
    monkeypatch.setenv("TERM", "xterm")


def test_table_aligns_its_columns(capsys):
    assert print_table(capsys, [("a", "1"), ("long", "22")], ("X", "Y")) == "X     Y\na     1\nlong  22\n"


def test_table_without_rows_prints_nothing(capsys):
    assert print_table(capsys, [], ("X", "Y")) == ""


@pytest.mark.parametrize("is_terminal", [False, True])
def test_table_prints_markup_literally(capsys, monkeypatch, is_terminal):
    if is_terminal:
        simulate_terminal(monkeypatch, sys.stdout, column_count=80)
    assert print_table(capsys, [(MARKUP_TEXT,)], (MARKUP_TEXT,)).count(MARKUP_TEXT) == 2


def test_table_replaces_control_characters(capsys):
    assert print_table(capsys, [("a\x1b[2Jb\nc",)]) == "a?[2Jb?c\n"


def test_piped_table_keeps_a_long_row_on_one_line(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    path = "/long directory" * 100
    assert print_table(capsys, [("1", path)]) == f"1  {path}\n"


def test_terminal_table_wraps_without_truncation(capsys, monkeypatch):
    simulate_terminal(monkeypatch, sys.stdout, column_count=40)
    output = print_table(capsys, [("1", "x" * 100)])
    assert output.count("x") == 100
    assert max(map(len, output.splitlines())) <= 40


def test_piped_progress_prints_one_line_for_each_stage(capsys):
    with show_progress() as monitor:
        monitor.begin_stage("Reading")
        monitor.report_progress(0.5, force=True)
        monitor.begin_stage(MARKUP_TEXT)
    assert capsys.readouterr().err == f"Reading\n{MARKUP_TEXT}\n"


def test_terminal_progress_shows_a_bar_with_the_literal_stage(capsys, monkeypatch):
    simulate_terminal(monkeypatch, sys.stderr, column_count=120)
    with show_progress() as monitor:
        monitor.begin_stage(MARKUP_TEXT)
        monitor.report_progress(0.5, force=True)
    last_frame = capsys.readouterr().err.rpartition(MARKUP_TEXT)[2]
    assert "50%" in last_frame

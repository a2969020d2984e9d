import pytest

from ctviewer.storage import create_atomically, write_csv


def test_write_csv_escapes_spreadsheet_formulas(tmp_path):
    write_csv(tmp_path / "table.csv", [["=1+1", "@x", -1.5]])
    assert (tmp_path / "table.csv").read_text() == "'=1+1,'@x,-1.5\n"


def test_failed_atomic_write_keeps_the_existing_file(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(OSError, match="full"), create_atomically(path) as temporary_path:
        temporary_path.write_text("partial")
        raise OSError("full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]

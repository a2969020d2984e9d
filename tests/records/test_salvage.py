import sqlite3
from contextlib import closing

import pytest

from ctviewer.records.salvage import copy_readable_rows

PAGE_SIZE = 4096
ROW_COUNT = 200


def format_row_text(key):
    return f"<row {key}>".ljust(200)


def salvage_keys(path):
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(":memory:", isolation_level=None)) as target:
        copy_readable_rows(source, target)
        return {key for (key,) in target.execute("SELECT key FROM items")}


def write_table(path, texts, table_options=""):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"CREATE TABLE items (key INTEGER PRIMARY KEY, text TEXT) {table_options}")
        connection.executemany("INSERT INTO items VALUES (?, ?)", texts.items())


def zero_page_containing(path, text):
    """Zero the last page of `path` that contains `text`, and return its previous content."""
    content = bytearray(path.read_bytes())
    offset = content.rindex(text.encode()) // PAGE_SIZE * PAGE_SIZE
    page = bytes(content[offset : offset + PAGE_SIZE])
    content[offset : offset + PAGE_SIZE] = bytes(PAGE_SIZE)
    path.write_bytes(content)
    return page


@pytest.mark.parametrize(
    ("table_options", "damaged_keys"),
    [("", [1]), ("", [100]), ("", [200]), ("", [1, 100, 200]), ("WITHOUT ROWID", [200]), ("WITHOUT ROWID", [105])],
)
def test_salvage_copies_every_row_outside_the_damaged_pages(tmp_path, table_options, damaged_keys):
    path = tmp_path / "damaged.sqlite"
    texts = {key: format_row_text(key) for key in range(1, ROW_COUNT + 1)}
    write_table(path, texts, table_options)
    lost_content = b"".join(zero_page_containing(path, texts[key]) for key in damaged_keys)
    expected = {key for key, text in texts.items() if text.encode() not in lost_content}
    assert ROW_COUNT / 2 < len(expected) < ROW_COUNT
    assert salvage_keys(path) == expected


def test_salvage_skips_only_the_row_with_a_damaged_overflow_page(tmp_path):
    path = tmp_path / "damaged.sqlite"
    write_table(path, {1: "a", 2: "x" * 10_000 + "<middle>" + "x" * 10_000, 3: "c"})
    zero_page_containing(path, "<middle>")
    assert salvage_keys(path) == {1, 3}


def test_salvage_reads_a_truncated_file(tmp_path):
    path = tmp_path / "damaged.sqlite"
    write_table(path, {key: format_row_text(key) for key in range(1, ROW_COUNT + 1)})
    path.write_bytes(path.read_bytes()[: -2 * PAGE_SIZE])
    assert salvage_keys(path) >= set(range(1, 150))

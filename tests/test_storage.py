import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctviewer import storage
from ctviewer.errors import format_error_message, redact_paths
from ctviewer.readers.files import SkippedFile
from ctviewer.temporary_files import remove_orphaned_files

from factories import run_cli_json

KILLED_WRITER_SCRIPT = f"""
import os, sys
from pathlib import Path
from ctviewer import storage
if sys.argv[2] == "named":
    storage._open_anonymous_file = lambda directory: None
with storage.{storage.open_atomically.__name__}(Path(sys.argv[1], "report.pdf")) as file:
    file.write(b"half" * 10**5)
    os._exit(9)
"""
TEMPORARY_FILE_TYPES = ["anonymous", "named"] if sys.platform == "linux" else ["named"]
PATIENT_PATHS = st.builds(
    "{}Smith{}John/1.dcm".format,
    st.sampled_from(["/data/", "C:\\Scans\\", "\\\\server\\"]),
    st.text(" .:,;()/x\n", max_size=6),
)


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX permissions")
def test_user_data_directory_is_made_private(user_data_directory, capsys):
    user_data_directory.chmod(0o755)
    run_cli_json(capsys, "labels")
    assert user_data_directory.stat().st_mode & 0o777 == 0o700
    assert (user_data_directory / "records.sqlite").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("file_type", TEMPORARY_FILE_TYPES)
def test_atomic_write_leaves_no_partial_file_after_kill(tmp_path, tmp_path_factory, monkeypatch, file_type):
    # A private temporary directory prevents a concurrent test from removing the orphan first.
    temporary_directory = str(tmp_path_factory.mktemp("temporary"))
    monkeypatch.setenv("TMPDIR", temporary_directory)
    monkeypatch.setattr("tempfile.tempdir", temporary_directory)
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER_SCRIPT, tmp_path, file_type]).returncode == 9
    assert len(list(tmp_path.iterdir())) == (1 if file_type == "named" else 0)
    remove_orphaned_files()
    assert list(tmp_path.iterdir()) == []


@given(PATIENT_PATHS)
def test_path_redaction_preserves_skipped_file_reason(path):
    assert redact_paths(str(SkippedFile(path, "it is empty"))) == "Cannot open (path hidden): it is empty."


@given(PATIENT_PATHS)
def test_path_redaction_removes_name_from_os_error(path):
    assert "John" not in redact_paths(format_error_message(OSError(2, "No such file", path)))

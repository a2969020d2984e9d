import subprocess
import sys

import pytest

from ctviewer.cli.commands import COMMAND_SUMMARIES
from ctviewer.cli.main import main

from factories import run_cli_expecting_error


def list_imported_modules(*arguments):
    """Return the modules that a new process has imported after running the CLI with `arguments`."""
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
    script += "from ctviewer.cli.main import main; sys.exit(main())"
    output = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(output.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command_name", COMMAND_SUMMARIES)
def test_command_prints_its_help(capsys, command_name):
    with pytest.raises(SystemExit) as exit_info:
        main([command_name, "--help"])
    assert exit_info.value.code == 0
    assert f"ctviewer {command_name}" in capsys.readouterr().out


def test_version_imports_no_large_library():
    assert not list_imported_modules("--version") & {"numpy", "pydicom", "PySide6", "rich", "torch"}


def test_json_command_imports_no_other_command_or_text_library():
    modules = list_imported_modules("labels", "--json")
    assert "ctviewer.cli.commands.labels" in modules
    assert not modules & {"ctviewer.cli.commands.train", "PySide6", "rich", "torch"}


def test_missing_path_is_reported_in_one_line(tmp_path, capsys):
    path = tmp_path / "missing"
    assert run_cli_expecting_error(capsys, "info", path) == f"Cannot open {path}: there is no such file or directory."


def test_unexpected_error_is_logged_without_its_message(capsys, user_data_directory, monkeypatch):
    def raise_error(*_):
        raise ValueError("A patient's name")

    monkeypatch.setattr("ctviewer.cli.commands.info.scan_paths", raise_error)
    assert "errors.log" in run_cli_expecting_error(capsys, "info", "x")
    log = (user_data_directory / "errors.log").read_text()
    assert "ValueError" in log
    assert "name" not in log

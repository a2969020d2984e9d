"""`ctviewer doctor`."""

from argparse import ArgumentParser, Namespace

from ctviewer.cli.options import add_json_option
from ctviewer.cli.output import Table, print_result
from ctviewer.cli.qt import render_pdf
from ctviewer.errors import InputError
from ctviewer.temporary_files import create_temporary_directory
from ctviewer.workspace.diagnostics import Check, Checks


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Test each component of the installation, and print the results. Raises InputError if a check fails."""
    with create_temporary_directory() as temporary_directory:
        results = [_run_check(name, check) for name, check in Checks(temporary_directory, render_pdf)]
    failed_names = [result["name"] for result in results if not result["ok"]]
    rows = [("ok" if result["ok"] else "FAILED", result["name"], result["detail"]) for result in results]
    print_result(arguments, {"ok": not failed_names, "checks": results}, [Table(rows)])
    if failed_names:
        raise InputError(f"These checks failed: {'; '.join(failed_names)}.")


def _run_check(name: str, check: Check) -> dict:
    try:
        return {"name": name, "ok": True, "detail": check()}
    except Exception as error:  # The checks use no patient data, so the message is safe to print.
        return {"name": name, "ok": False, "detail": str(error) if isinstance(error, InputError) else repr(error)}

"""`ctviewer runs`."""

from argparse import ArgumentParser, Namespace

from ctviewer.cli.evaluation_output import format_report, serialize_report
from ctviewer.cli.options import add_json_option, add_results_option, add_sensitivity_option
from ctviewer.cli.output import Table, print_message, print_result
from ctviewer.errors import InputError
from ctviewer.export.evaluation_report import DEFAULT_SENSITIVITY, export_run
from ctviewer.training.evaluation.persistence import load_report
from ctviewer.workspace.settings.user import open_settings


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("run_id", nargs="?", type=int, metavar="RUN", help="a run's number (default: list the runs)")
    add_sensitivity_option(parser)
    add_results_option(parser)
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """Print the run `arguments.run_id` or, if that is None, list the stored runs."""
    if arguments.run_id is not None:
        _print_run(arguments)
    elif arguments.results:
        raise InputError("--results requires the number of a run; `ctviewer runs` lists them.")
    else:
        _print_run_list(arguments)


def _print_run(arguments: Namespace) -> None:
    with open_settings(print_message) as settings:
        report = load_report(settings.records.runs, arguments.run_id)
    sensitivity = arguments.sensitivity
    if arguments.results:
        export_run(report, arguments.results, sensitivity or DEFAULT_SENSITIVITY)
    print_result(arguments, serialize_report(report, sensitivity), format_report(report, sensitivity))


def _print_run_list(arguments: Namespace) -> None:
    with open_settings(print_message) as settings:
        runs = settings.records.runs.list_runs()
    json_runs = [{"number": run.id, "title": run.title, "time": run.time} for run in runs]
    table = Table([(str(run.id), run.time.replace("T", " "), run.title) for run in runs], ("Run", "Time", "Title"))
    print_result(arguments, {"runs": json_runs}, [table if runs else "There are no runs."])

"""`ctviewer [PATH...]`, which opens the window."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter

from ctviewer import __version__
from ctviewer.cli.commands import COMMAND_SUMMARIES
from ctviewer.cli.options import add_paths_argument
from ctviewer.cli.qt import prepare_window


def add_arguments(parser: ArgumentParser) -> None:
    """Add the window's arguments to `parser`, and list the commands in its help."""
    command_list = "".join(f"\n  {name:<12}{summary}" for name, summary in COMMAND_SUMMARIES.items())
    parser.description = "View chest CT and X-rays. For research use only."
    parser.epilog = f"commands (see ctviewer COMMAND --help):{command_list}"
    parser.formatter_class = RawDescriptionHelpFormatter
    add_paths_argument(parser, is_required=False)
    parser.add_argument("--demo", action="store_true", help="open a synthetic chest CT")
    parser.add_argument("--version", action="version", version=f"ctviewer {__version__}")


def run_command(arguments: Namespace) -> None:
    """Open the window with `arguments.paths`, and return when it closes."""
    inference_process = prepare_window(requires_display=True)
    from ctviewer.ui.app import run_application

    if exit_status := run_application(arguments.paths, arguments.demo, inference_process):
        sys.exit(exit_status)

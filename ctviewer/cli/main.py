"""The entry point. Only the module of the selected command is imported, to keep start-up short."""

import atexit
import gc
import glob
import multiprocessing
import os
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ctviewer.cli.commands import COMMAND_SUMMARIES, window
from ctviewer.cli.output import print_message
from ctviewer.cli.startup import import_pydicom
from ctviewer.errors import InputError, format_error_message
from ctviewer.temporary_files import remove_orphaned_files

_INTERRUPTED_EXIT_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` or open the window, and return the exit status."""
    multiprocessing.freeze_support()
    atexit.register(_skip_final_collection)
    try:
        _run_command_line(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader closed the pipe, as in `ctviewer info | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InputError, OSError, MemoryError) as error:
        print_message(format_error_message(error))
    except KeyboardInterrupt:
        print_message("Interrupted.")
        return _INTERRUPTED_EXIT_STATUS
    except Exception as error:
        from ctviewer.services.error_log import log_unexpected_error

        print_message(log_unexpected_error(error))
    else:
        return 0
    return 1


def _skip_final_collection() -> None:
    """Save the 0.2 s that the interpreter spends at exit on collecting the libraries' objects."""
    if "torch" not in sys.modules:  # Triton, which it imports, would report its objects as leaked.
        gc.freeze()


def create_parser(command_name: str | None) -> ArgumentParser:
    """Return the parser for `command_name`, or for the window if it is None. It sets `arguments.run_command`."""
    if command_name is None:
        command = window
        parser = ArgumentParser("ctviewer")
    else:
        if command_name != "screenshot":  # It starts the inference process first, as the window does.
            import_pydicom()
        command = import_module(f"ctviewer.cli.commands.{command_name}")
        parser = ArgumentParser(f"ctviewer {command_name}", description=COMMAND_SUMMARIES[command_name])
    command.add_arguments(parser)
    parser.set_defaults(run_command=command.run_command)
    return parser


def _run_command_line(argv: list[str]) -> None:
    if argv == ["--try-gpu"]:
        from ctviewer.inference.backends.device_probe import print_gpu_probe_result

        print_gpu_probe_result()
        return
    command_name = argv.pop(0) if argv and argv[0] in COMMAND_SUMMARIES else None
    arguments = create_parser(command_name).parse_args(argv)
    if os.name == "nt" and "paths" in arguments:  # Windows shells do not expand wildcards.
        arguments.paths = [match for pattern in arguments.paths for match in _expand_wildcards(pattern)]
    remove_orphaned_files()
    arguments.run_command(arguments)


def _expand_wildcards(pattern: Path) -> list[Path]:
    """Return the paths that match `pattern`, or `pattern` itself if none does. Brackets are literal."""
    return sorted(map(Path, glob.glob(str(pattern).replace("[", "[[]")))) or [pattern]

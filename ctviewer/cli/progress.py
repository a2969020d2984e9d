"""Shows the progress of training and evaluation on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ctviewer.cli.output import print_message, replace_control_characters
from ctviewer.training.engine.progress import ProgressMonitor, TrainingProgress


@contextmanager
def show_progress() -> Iterator[ProgressMonitor]:
    """Yield a monitor that prints a line for each stage and each epoch, above a progress bar on a terminal."""
    previous_step: tuple[str, int] | None = None
    with _show_progress_bar() as update_progress_bar:

        def report_progress(progress: TrainingProgress) -> None:
            nonlocal previous_step
            update_progress_bar(progress)
            step = (progress.stage, len(progress.history))
            if step != previous_step:
                previous_step = step
                print_message(_format_progress(progress))

        yield ProgressMonitor(report_progress)


@contextmanager
def _show_progress_bar() -> Iterator[Callable[[TrainingProgress], None]]:
    if not sys.stderr.isatty():
        yield lambda progress: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[remaining_time]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress_bar:
        task_id = progress_bar.add_task("", total=1, remaining_time="")

        def update_progress_bar(progress: TrainingProgress) -> None:
            stage = replace_control_characters(progress.stage)
            progress_bar.update(
                task_id,
                description=stage,
                completed=progress.completed_fraction,
                remaining_time=progress.remaining_time_text,
            )

        yield update_progress_bar


def _format_progress(progress: TrainingProgress) -> str:
    if not progress.history:
        return progress.stage
    epoch = progress.history[-1]
    line = (
        f"{progress.stage}, epoch {epoch.number}: loss {epoch.training_loss:.3f}, "
        f"validation loss {epoch.validation_loss:.3f} and accuracy {epoch.validation_accuracy:.1%}"
    )
    return f"{line}; {progress.remaining_time_text}" if progress.remaining_time_text else line

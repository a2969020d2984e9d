"""Times alternative implementations in alternation, and prints the rows of the results table."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

TABLE_HEADER = "| Task | Input | ctviewer | Baseline | Ratio |\n|---|---|---|---|---|"
MAX_ROUND_COUNT = 7
Workload = Callable[[], object]


def measure_duration_s(workload: Workload) -> float:
    start_s = time.perf_counter()
    workload()
    return time.perf_counter() - start_s


def measure_medians_s(
    *workloads: Workload, budget_s: float = 4, measure: Callable[[Workload], float] = measure_duration_s
) -> list[float]:
    """Run `workloads` in alternation, and return the median duration of each.

    Runs at least one round and at most `MAX_ROUND_COUNT`, and starts none after `budget_s`.
    """
    deadline_s = time.perf_counter() + budget_s
    rounds = []
    while not rounds or (len(rounds) < MAX_ROUND_COUNT and time.perf_counter() < deadline_s):
        rounds.append([measure(workload) for workload in workloads])
    return [median(durations_s) for durations_s in zip(*rounds, strict=True)]


def format_duration(duration_s: float) -> str:
    if duration_s < 0.9995:
        return f"{duration_s * 1000:.3g} ms"
    return f"{duration_s:.3g} s" if duration_s < 999 else f"{duration_s:,.0f} s"


def format_ratio(ratio: float) -> str:
    if ratio < 2:
        return f"{ratio:.2f}x"
    return f"{ratio:.1f}x" if ratio < 20 else f"{ratio:,.0f}x"


def print_cells(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_row(
    task: str, input_name: str, duration_s: float, baseline_s: float = 0, baseline_name: str = "", note: str = ""
) -> None:
    """Print one row. Its ratio is `baseline_s / duration_s`; a `baseline_s` of 0 means that there is no baseline."""
    duration_text = format_duration(duration_s)
    if note:
        duration_text += f" ({note})"
    baseline_text = f"{baseline_name}: {format_duration(baseline_s)}" if baseline_s else ""
    ratio_text = format_ratio(baseline_s / duration_s) if baseline_s else ""
    print_cells(task, input_name, duration_text, baseline_text, ratio_text)


def run_python(*arguments: object) -> str:
    """Run Python with `arguments` in this directory, and return its stdout. Exit with its stderr if it fails."""
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def run_program(function_name: str, *arguments: object) -> str:
    """Call `function_name` of programs.py in a new process, and return its stdout."""
    return run_python("programs.py", function_name, *arguments)


def run_ctviewer(*arguments: object) -> None:
    run_python("-m", "ctviewer", *arguments)


def measure_command_s(*arguments: object) -> float:
    """Return the duration of one `ctviewer` process with `arguments`."""
    return measure_duration_s(lambda: run_ctviewer(*arguments))

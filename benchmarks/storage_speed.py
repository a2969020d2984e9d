"""Benchmarks of the record store, through the window."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
from synthetic_inputs import BenchmarkInputs
from timing import measure_command_s, measure_duration_s, measure_medians_s, print_row
from window_driver import WindowDriver

from ctviewer.records.database import Database
from ctviewer.records.labels import Label, LabelStore
from ctviewer.records.store import DATABASE_FILENAME


def _toggle_label(driver: WindowDriver) -> None:
    driver.session.label_controller.toggle_label(0, per_slice=False)
    driver.application.processEvents()


def run_labeling_benchmark(inputs: BenchmarkInputs) -> None:
    """Time a label from the command until it is stored and painted. Each existing label is on a distinct series."""
    for label_count in inputs.select_sizes(50, 50_000):
        home_directory = inputs.create_directory()
        rng = np.random.default_rng(0)
        driver = WindowDriver(home_directory, persistent=True)
        driver.open_and_analyze(inputs.get_phantom_series())
        identity = driver.session.viewports.active_view_model.identity
        with closing(Database(home_directory / DATABASE_FILENAME)) as database, database.transaction():
            for _ in range(label_count):
                fingerprint = replace(identity.fingerprint, slices=tuple(rng.integers(2**62, size=120).tolist()))
                LabelStore(database).set_label(replace(identity, fingerprint=fingerprint), Label("covid"))
        input_name = f"{label_count:,} labels stored"
        print_row("Setting a label", input_name, *measure_medians_s(partial(_toggle_label, driver)))
        driver.window.close()
        print_row("`labels`, whole process", input_name, measure_command_s("labels"))


def run_reopening_benchmark(inputs: BenchmarkInputs) -> None:
    """Time opening a series in a new window until its results are shown, with and without cached results."""
    for input_name, directory in inputs.get_ct_series().items():
        home_directory = inputs.create_directory()
        durations_s = []
        for _ in range(2):
            driver = WindowDriver(home_directory, persistent=True)
            durations_s.append(measure_duration_s(partial(driver.open_and_analyze, directory)))
            driver.window.close()
        uncached_s, cached_s = durations_s
        print_row("Reopening an analysed series", input_name, cached_s, uncached_s, "first opening")

"""Times ctviewer and the best alternative in alternation, and prints the tables of docs/performance.md.

    python3 dev.py bench [BENCHMARK ...] [--small] [--series DIRECTORY ...] [--only-series]

It needs a display; on a server, run it under xvfb-run. * marks a time that is extrapolated from a sample.
"""

import argparse
import compileall
import pkgutil
import tempfile
from pathlib import Path

from timing import TABLE_HEADER

BENCHMARKS_BY_MODULE = {
    "viewing": ("launch", "drop", "reading", "paging", "texture"),
    "analysis_speed": (
        "ct_prediction",
        "radiograph_prediction",
        "heatmaps",
        "segmentation",
        "features",
        "export",
        "worklist",
    ),
    "nodule_speed": ("nodule_detection", "nodule_commands", "nodule_window"),
    "training_speed": ("afexnet", "heads", "dataset_validation"),
    "storage_speed": ("labeling", "reopening"),
    "releases": ("release", "release_heatmaps", "release_training", "release_memory", "radiograph_batch", "frozen_app"),
    "scaling": ("measurement_commands", "measurement_tools", "table_mapping"),
}
"""Benchmark NAME is the function `run_NAME_benchmark` of its module.

The modules are imported on demand: the app's worker processes import this file, and must not wait for torch.
"""


def main() -> None:
    from synthetic_inputs import BenchmarkInputs

    modules_by_name = {name: module for module, names in BENCHMARKS_BY_MODULE.items() for name in names}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", choices=modules_by_name, metavar="BENCHMARK", help="%(choices)s")
    parser.add_argument("--small", action="store_true", help="omit the large inputs")
    parser.add_argument("--series", nargs="+", type=Path, default=[], help="DICOM directories to time as well")
    parser.add_argument("--only-series", action="store_true", help="omit the synthetic series where --series applies")
    parser.add_argument("--keep", type=Path, metavar="DIRECTORY", help="cache the synthetic inputs here")
    arguments = parser.parse_args()
    # pip has byte-compiled the baselines; with PYTHONDONTWRITEBYTECODE set, the checkout would never be.
    compileall.compile_dir(Path(__file__).parents[1] / "ctviewer", quiet=1)
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    print(TABLE_HEADER)
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = BenchmarkInputs(
            directory=Path(arguments.keep or temporary_directory).resolve(),
            user_series=tuple(path.resolve() for path in arguments.series),
            includes_large=not arguments.small,
            includes_synthetic=not arguments.only_series,
        )
        for name in arguments.names or modules_by_name:
            pkgutil.resolve_name(f"{modules_by_name[name]}:run_{name}_benchmark")(inputs)


if __name__ == "__main__":
    main()

"""The arguments that specify a labeled dataset, for `train`, `evaluate`, `compare` and `review`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ctviewer.cli.options import add_project_option, parse_assignments
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.training.data.tables.mapping import TableMapping

_REPEATABLE_OPTIONS = (
    ("--sheet", "S", "a sheet of the table to use"),
    ("--label-column", "C", "the column of labels, or the column of one finding"),
    (
        "--column",
        "ROLE=C",
        "the column with the file, study, accession, patient, date, group, site, sex, age, view or scanner",
    ),
    ("--rename", "OLD=NEW", "rename or merge a class or a finding, or drop it with OLD="),
)


def add_dataset_arguments(parser: ArgumentParser) -> None:
    """Add the positional DATA, and the options for its labels."""
    parser.add_argument(
        "data", type=Path, metavar="DATA", help="a directory with a subdirectory for each class, or with a labels.csv"
    )
    parser.add_argument("--labels", type=Path, metavar="TABLE", help="a CSV or XLSX table of labels")
    for flag, metavar, description in _REPEATABLE_OPTIONS:
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=f"{description}; repeatable")
    parser.add_argument(
        "--blanks", choices=("unknown", "absent"), default="", help="the meaning of an empty cell in a finding's column"
    )
    add_project_option(parser)


def create_dataset_config(arguments: Namespace, test_directory: Path | None = None) -> DatasetConfig:
    """Return the dataset that `arguments` specify. The cases in `test_directory` are used only for testing."""
    columns = parse_assignments(arguments.column, "--column takes ROLE=NAME")
    return DatasetConfig(
        (str(arguments.data),),
        str(arguments.labels) if arguments.labels else None,
        mapping=TableMapping(tuple(arguments.sheet), tuple(arguments.label_column), columns, arguments.blanks),
        renames=parse_assignments(arguments.rename, "--rename takes OLD=NEW"),
        project=arguments.project,
        test_directory=str(test_directory) if test_directory else None,
    )

"""`ctviewer review`."""

from argparse import ArgumentParser, Namespace

from ctviewer.cli.dataset_options import add_dataset_arguments, create_dataset_config
from ctviewer.cli.options import MODEL_HELP, add_json_option
from ctviewer.cli.output import Table, print_result
from ctviewer.cli.progress import show_progress
from ctviewer.inference.models.repository import find_model
from ctviewer.training.active_learning import rank_cases_for_review


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_dataset_arguments(parser)
    add_json_option(parser)


def run_command(arguments: Namespace) -> None:
    """List the cases by descending review priority."""
    model = find_model(arguments.model)
    dataset_config = create_dataset_config(arguments)
    with show_progress() as monitor:
        cases = rank_cases_for_review(model, dataset_config, monitor)
    json_cases = [
        {"source": case.case_reference.name, "label": case.label or None, "priority": case.priority} for case in cases
    ]
    rows = [
        (f"{case.priority:.2f}", case.label or "(none)", case.prediction_text, case.case_reference.name)
        for case in cases
    ]
    print_result(arguments, {"cases": json_cases}, [Table(rows, ("Priority", "Label", "Prediction", "Image"))])

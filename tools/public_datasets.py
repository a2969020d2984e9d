"""Attribution for the public datasets, and directories that merge several of them."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import msgspec
from msgspec import structs

from ctviewer.inference.models.bundle import open_model, write_card
from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.metrics import ClassificationMetrics
from ctviewer.storage import write_csv

CREDITS = {
    "ct-covid": ("SARS-CoV-2 CT-scan dataset (Soares et al. 2020)", "CC BY-NC-SA 4.0"),
    "ct-cancer": ("IQ-OTH/NCCD lung cancer dataset (Alyasriy and AL-Huseiny)", "CC BY 4.0"),
    "ct-lesions": ("MedSeg slices with their creators' lesion masks, as cropped by Fan et al. 2020", "non-commercial"),
    "ct-outlined": (
        "Coronacases (Ma et al. 2020) and Radiopaedia (MedSeg), with their creators' masks",
        "CC BY-NC-SA 4.0 and 3.0, the MedSeg masks' own not confirmed",
    ),
    "ct-lidc": ("LIDC-IDRI (Armato et al.)", "CC BY 3.0"),
    "effusion": ("NSCLC-Radiomics (Aerts et al.)", "CC BY-NC 3.0"),
    "chest-covid": ("MIDRC-RICORD-1A (Tsai et al.)", "CC BY-NC 4.0"),
    "lidc-blocks": ("LUNA22-ISMI", "CC BY 4.0"),
    "xray": ("COVID-QU-Ex (Tahir et al. 2021)", "CC BY-SA 4.0, with research-only terms upstream"),
    "xray-nih": ("ChestX-ray14 (Wang et al. 2017, NIH Clinical Center)", "free to use with credit"),
    "rsna": (
        "RSNA Pneumonia Challenge labels, with images from the COVID-19 Radiography Database",
        "use with credit, and research use",
    ),
    "adjudicated": ("Google's adjudicated labels for ChestX-ray14 (Majkowska et al. 2020)", "research and education"),
    "siim": ("SIIM-ACR Pneumothorax Segmentation (2019)", "use with credit"),
    "kermany": ("Paediatric radiographs (Kermany et al. 2018)", "CC BY 4.0"),
    "xray-tb": ("TBX11K (Liu et al. 2020)", "CC BY 4.0"),
}


UNTESTED_POPULATIONS = {
    "ct-lidc": "scans from outside LIDC-IDRI",
    "ct-covid": "other viral or bacterial pneumonia, oedema, fibrosis or effusions, or on children",
    "ct-cancer": "other hospitals' images, or on whole scans",
    "xray": "adult portable radiographs with clear lungs from other hospitals",
}


def run_cli_json(*arguments: object) -> dict:
    """Run the CLI with `arguments` and --json, and return its decoded output."""
    command = [sys.executable, "-m", "ctviewer", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def merge_datasets(data_directory: Path, directory: Path, label_overrides: dict[str, str | None]) -> Path:
    """Link the datasets of `label_overrides` into `directory`, with one label table, and return `directory`.

    Each value is the label of that entire dataset, or None to retain its labels.
    """
    rows = [("file", "label", "group")]
    directory.mkdir(parents=True, exist_ok=True)
    for dataset_name, label in label_overrides.items():
        name = Path(dataset_name).stem
        if not (directory / name).exists():
            (directory / name).symlink_to((data_directory / dataset_name).resolve())
        with (data_directory / dataset_name / "labels.csv").open() as table:
            rows += [
                (f"{name}/{row['file']}", label or row["label"], name + row["group"]) for row in csv.DictReader(table)
            ]
    write_csv(directory / "labels.csv", rows)
    return directory


def add_attribution(card: ModelCard, dataset_names: list[str], command: str, *notes: str) -> ModelCard:
    """Return `card` with the sources, licenses and untested populations of `dataset_names`, `command` and `notes`."""
    sources, licenses = zip(*(CREDITS[name] for name in dataset_names), strict=True)
    license_text = f"{'; '.join(licenses)} (as quoted by third parties)"
    if card.network.backbones:
        license_text += "; ImageNet weights from timm"
    notes = (*card.training.notes, *filter(None, notes))
    card = card.with_training(data="; ".join(sources), license=license_text, command=command, notes=notes)
    return structs.replace(card, untested_populations=UNTESTED_POPULATIONS[dataset_names[0]])


def finalize_card(
    directory: Path, dataset_names: list[str], command: str, external_directory: Path | None, note: str = ""
) -> None:
    """Add attribution and the metrics on `external_directory` to the card in `directory`."""
    metrics = (
        msgspec.convert(run_cli_json("evaluate", directory, external_directory), ClassificationMetrics)
        if external_directory
        else None
    )
    card = add_attribution(open_model(directory).card, dataset_names, command, note).with_classification(
        external_test_metrics=metrics
    )
    write_card(directory, card)

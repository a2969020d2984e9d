import pytest

from ctviewer.training.data.negative import AmbiguousNegativeClassError, infer_negative_class

from factories import run_cli_expecting_error, run_cli_json, write_synthetic_dataset

AMBIGUOUS_CLASSES = [("Non-TB pneumonia", "TB"), ("non-small cell", "small cell"), ("control", "normal", "sick")]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (("Non-TB pneumonia", "Normal", "TB"), "Normal"),
        (("non-small cell", "normal", "small cell"), "normal"),
        (("covid", "non-covid"), "non-covid"),
        (("COVID", "NonCOVID"), "NonCOVID"),
        (("bacterial pneumonia", "no_pneumonia", "viral pneumonia"), "no_pneumonia"),
        (("Effusion", "No Finding", "Nodule"), "No Finding"),
        (("benign", "malignant"), "benign"),
        (("adenocarcinoma", "benign", "squamous"), None),
    ],
)
def test_negative_class_is_inferred_from_names(classes, expected):
    assert infer_negative_class(classes) == expected


@pytest.mark.parametrize("classes", AMBIGUOUS_CLASSES)
def test_negative_class_raises_for_ambiguous_names(classes):
    with pytest.raises(AmbiguousNegativeClassError, match=classes[0]):
        infer_negative_class(classes)


@pytest.mark.parametrize("classes", AMBIGUOUS_CLASSES)
def test_negative_class_accepts_explicit_name_in_any_letter_case(classes):
    assert infer_negative_class(classes, classes[0].upper()) == classes[0]


@pytest.mark.parametrize("classes", AMBIGUOUS_CLASSES)
def test_negative_class_can_be_disabled(classes):
    assert infer_negative_class(classes, "none") is None


@pytest.fixture
def ambiguous_train_arguments(tmp_path):
    directory = write_synthetic_dataset(tmp_path / "dataset", 4, 2)
    (directory / "normal").rename(directory / "non-specific")
    return "train", directory, "--recipe=cov2net", "--epochs=1", "--set=size=64", "--out", tmp_path / "model"


def test_train_rejects_ambiguous_negative_class(ambiguous_train_arguments, capsys):
    assert "negative=none" in run_cli_expecting_error(capsys, *ambiguous_train_arguments)


def test_train_accepts_disabled_negative_class(ambiguous_train_arguments, capsys):
    assert run_cli_json(capsys, *ambiguous_train_arguments, "--set=negative=none")["model"]

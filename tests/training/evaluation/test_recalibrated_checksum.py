from ctviewer.cli.main import main
from ctviewer.inference.models.bundle import open_model
from ctviewer.inference.models.tensors import compute_weights_checksum, read_verified_tensors

from fixture_files import FIXTURES
from fixture_inputs import write_png


def test_recalibrated_format_4_model_gains_a_checksum(tmp_path):
    source_model = open_model(FIXTURES / "models" / "format-4")
    for seed, label in enumerate(source_model.card.class_names * 6):
        write_png(tmp_path / "dataset" / label / f"{seed}.png", seed, is_noise=True)
    arguments = ["evaluate", source_model.directory, tmp_path / "dataset", "--refit", tmp_path / "model"]
    assert main(list(map(str, arguments))) == 0
    expected = compute_weights_checksum(read_verified_tensors(source_model))
    assert open_model(tmp_path / "model").card.weights_checksum == expected

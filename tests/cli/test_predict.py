import csv

from factories import run_cli_expecting_error, run_cli_json, save_series, write_ct_series


def test_predict_rejects_an_unknown_model(tmp_path, capsys):
    assert "no model called" in run_cli_expecting_error(
        capsys, "predict", write_ct_series(tmp_path, [0, 1]), "--model", "unknown"
    )


def test_predict_csv_has_one_row_for_the_series(tmp_path, capsys, phantom):
    input_directory = save_series(tmp_path / "input", phantom)
    run_cli_json(capsys, "predict", input_directory, "--csv", tmp_path / "results.csv")
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["source"], row["model"]) == (str(input_directory), "ct-covid")


def test_predict_gives_no_label_to_a_quality_control_phantom(capsys, tmp_path, phantom):
    (result,) = run_cli_json(capsys, "predict", save_series(tmp_path, phantom, QualityControlSubject="YES"))["results"]
    assert result["verdict"] is None
    assert "phantom" in result["reason"]

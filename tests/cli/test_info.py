from factories import run_cli_json, write_ct_series


def test_info_lists_the_series_properties(tmp_path, capsys):
    write_ct_series(tmp_path, [0, 2, 4], PixelSpacing=[0.5, 0.25])
    expected = {
        "source": str(tmp_path),
        "modality": "CT",
        "shape": [3, 4, 6],
        "spacing_mm": [2, 0.5, 0.25],
        "warnings": [],
    }
    assert run_cli_json(capsys, "info", tmp_path)["series"][0].items() >= expected.items()


def test_info_lists_the_skipped_files(tmp_path, capsys):
    text_path = write_ct_series(tmp_path, [0, 2, 4]) / "note.txt"
    text_path.write_text("hello")
    assert [skipped["path"] for skipped in run_cli_json(capsys, "info", tmp_path)["skipped"]] == [str(text_path)]

import io
import shutil

import cv2
import pydicom
import pytest

from ctviewer.export.results import encode_dicom_files
from ctviewer.imaging.phantom import create_phantom_radiograph
from ctviewer.training.data.dataset_config import DatasetConfig
from ctviewer.workspace.viewer.report_content import build_report_content

from factories import run_cli_json, write_noise_image, write_noise_series, write_radiograph


def toggle_label(app, index=0, one_slice=False):
    app.session.settings.change(label_names=("sick", "well"))
    app.session.label_controller.toggle_label(index, one_slice)


@pytest.mark.parametrize("disc_state", ["swapped", "ejected"])
def test_export_takes_its_patient_from_the_displayed_series(create_session, tmp_path, disc_state):
    view_model = create_session().open_paths(
        write_noise_series(tmp_path / "disc", 1, PatientName="First"), wait_for_analysis=True
    )
    shutil.rmtree(tmp_path / "disc")
    if disc_state == "swapped":
        write_noise_series(tmp_path / "disc", 2, PatientName="Second", StudyInstanceUID="1.9")
    for export_format in ("sr", "sc"):
        dataset = pydicom.dcmread(
            io.BytesIO(encode_dicom_files(build_report_content(view_model, "gradcam++"), export_format)[0])
        )
        assert (dataset.PatientName, dataset.StudyInstanceUID) == ("First", "1.2.3")


@pytest.mark.parametrize("second_name", ["Second", "First"])
def test_replaced_files_are_refused_as_the_earlier_series(create_session, tmp_path, second_name):
    app = create_session()
    disc = write_noise_series(tmp_path / "disc", 1, PatientName="First")
    first = app.open_paths(disc).source
    (row,) = app.add_to_worklist(disc)
    displayed = app.open_paths(write_noise_series(tmp_path / "other", 3, PatientName="Other"))
    write_noise_series(disc, 2, PatientName=second_name)
    for attempt in (
        lambda: app.session.series_opener.show_series([first]),
        lambda: app.session.series_opener.open_entry(row),
    ):
        app.session.notifications.show_message("")
        attempt()
        assert app.wait_until_idle() is displayed
        assert app.session.notifications.text.startswith("These files have changed")
    assert sorted(entry.summary.patient for entry in app.add_to_worklist(disc)) == ["First", second_name]
    assert app.open_paths(disc).series.header.metadata.patient_name == second_name


def test_records_do_not_pass_to_another_image_at_the_same_path(create_session, tmp_path, capsys):
    app = create_session()
    path = write_noise_image(tmp_path / "film.jpg", 1)
    app.open_paths(path)
    toggle_label(app)
    app.add_ruler()
    (original_row,) = app.add_to_worklist(path)
    original_content = path.read_bytes()
    assert app.open_paths(write_noise_image(path, 2)).annotations.items == ()
    assert app.session.label_controller.get_label(False) is None
    assert (
        run_cli_json(capsys, "labels", path)["labels"] == [] == DatasetConfig(use_user_labels=True).load_dataset().cases
    )
    assert len({row.series_id for row in app.add_to_worklist(path)} - {original_row.series_id, None}) == 1
    (tmp_path / "back.jpg").write_bytes(original_content)
    assert len(app.open_paths(tmp_path / "back.jpg").annotations.items) == 1
    assert app.session.label_controller.get_label(False) == "sick"


def test_labels_follow_a_moved_series_that_lost_a_slice(create_session, tmp_path, capsys):
    app = create_session()
    pixels = app.open_paths(write_noise_series(tmp_path / "a", 1)).series.pixels
    toggle_label(app)
    toggle_label(app, 1, one_slice=True)
    (tmp_path / "a").rename(tmp_path / "b")
    (tmp_path / "b" / "0.dcm").unlink()
    assert "has moved" in DatasetConfig(use_user_labels=True).load_dataset().skipped[0].reason
    series_case, slice_case = DatasetConfig((str(tmp_path),), use_user_labels=True).load_dataset().cases
    assert (series_case.label, series_case.slice_index, slice_case.label) == ("sick", None, "well")
    assert (slice_case.source.read_preview(slice_case.slice_index).pixels == pixels[3]).all()
    for paths in ([], [tmp_path]):
        rows = run_cli_json(capsys, "labels", *paths, "--csv", tmp_path / "t.csv", "--overwrite")["labels"]
        assert [(row["source"], row["label"]) for row in rows] == [
            (str(tmp_path / "b"), name) for name in ("sick", "well")
        ]
    assert (tmp_path / "t.csv").read_text().splitlines()[2].startswith(f"{tmp_path / 'b'},well,2,True")


def test_moved_study_keeps_its_worklist_result(create_session, tmp_path):
    app = create_session()
    progress = []
    cv2.imwrite(str(write_noise_series(tmp_path / "a", 1) / "film.png"), create_phantom_radiograph())
    original_ids = {row.series_id for row in app.add_to_worklist(tmp_path / "a")}
    app.session.worklist.progressed.connect(lambda text: progress.append(text))
    rows = app.add_to_worklist((tmp_path / "a").rename(tmp_path / "b"))
    assert {row.series_id for row in rows} == original_ids
    assert not any("Analysing" in text for text in progress)
    for row in rows:
        app.session.series_opener.open_entry(row)
        assert app.wait_until_idle().series.source == row.summary.source
        assert row.summary.source.startswith(str(tmp_path / "b"))


def test_most_abnormal_radiograph_represents_its_study(create_session, tmp_path, capsys):
    clear = create_phantom_radiograph()
    for name, image in {"a": clear, "b": cv2.add(clear, cv2.circle(0 * clear, (120, 170), 25, 40, -1))}.items():
        write_radiograph(tmp_path / name / "1.dcm", image, SeriesInstanceUID=f"1.2.3.{ord(name)}")
    results = run_cli_json(capsys, "predict", tmp_path)["results"]
    most_abnormal_source = min(results, key=lambda result: result["probabilities"]["normal"])["source"]
    assert [result["source"] for result in run_cli_json(capsys, "predict", tmp_path, "--studies")["results"]] == [
        most_abnormal_source
    ]
    app = create_session()
    for order in ("ab", "ba"):
        app.session.worklist.remove_entries(list(app.session.worklist.entries))
        rows = [app.add_to_worklist(tmp_path / name) for name in order][-1]
        assert [(row.summary.source, len(row.paths)) for row in rows] == [(most_abnormal_source, 2)]

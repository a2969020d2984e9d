from itertools import product

import cv2
import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from ctviewer.workspace.wizard.runner import DeviceThroughput

from factories import write_synthetic_dataset
from qt_events import click_widget, drop_paths, press_keys, select_option


@pytest.fixture
def wizard(window):
    """An open wizard with a preset throughput, because measuring it starts a process that imports PyTorch."""
    press_keys(window, "Ctrl+T")
    wizard = window.tool_windows.wizard
    wizard.state.throughput = DeviceThroughput("CPU", 50)
    return wizard


@pytest.fixture
def advance_to(wizard, wait_until):
    def advance_to_page(page):
        while wizard.current_page is not page:
            wait_until(wizard.next_button.isEnabled)
            click_widget(wizard.next_button)

    return advance_to_page


def get_training_size(wizard):
    """Return the text for the training split of the first class, or None while the table is empty."""
    item = wizard.split_page.split_table.topLevelItem(0)
    return item.text(1) if item else None


def test_data_page_requires_images(wizard):
    assert not wizard.next_button.isEnabled()


@pytest.mark.parametrize(
    ("initial_level", "recipe_names", "expected_level"),
    [("auto", ["outlines"], "image"), ("auto", ["outlines", "robust"], "auto"), ("image", ["cov2net"], "image")],
)
def test_recipe_selection_sets_a_valid_label_level(wizard, initial_level, recipe_names, expected_level):
    wizard.state.update_config({"level": initial_level})
    for name in recipe_names:
        wizard.state.select_recipe(name)
    assert wizard.state.config.level == expected_level


def test_pages_summarize_class_directories(wizard, advance_to, wait_until, tmp_path):
    dataset_directory = write_synthetic_dataset(tmp_path / "dataset")
    drop_paths(wizard, dataset_directory / "normal", dataset_directory / "spot")
    wait_until(wizard.next_button.isEnabled)
    assert wizard.data_page.selector.summary_label.text() == "30 normal, 30 spot"
    advance_to(wizard.check_page)
    assert wizard.labels_page.negative_class_combo.currentText() == "normal"
    assert wizard.check_page.class_table.topLevelItem(1).text(2) == "10"
    advance_to(wizard.split_page)
    assert get_training_size(wizard) == "21 from 7 patients"


def test_split_page_follows_label_level(wizard, advance_to, wait_until, tmp_path, phantom):
    rng = np.random.default_rng(0)
    for class_name, patient_index, slice_index in product(("normal", "spot"), range(10), (18, 20, 22)):
        directory = tmp_path / "scans" / class_name / f"{class_name}-{patient_index}"
        directory.mkdir(parents=True, exist_ok=True)
        noise = rng.integers(0, 4, (192, 192), np.uint8)
        cv2.imwrite(str(directory / f"{slice_index}.png"), phantom.get_windowed_slice(slice_index) ^ noise)
    drop_paths(wizard, tmp_path / "scans")
    advance_to(wizard.method_page)
    assert get_training_size(wizard) == "21 from 7 patients"
    wizard.method_page.advanced_box.setChecked(True)
    select_option(wizard.method_page.recipe_combo, "COV2Net")
    select_option(wizard.method_page.setting_combos["level"], "A series, or a folder of images")
    click_widget(wizard.back_button)
    wait_until(lambda: get_training_size(wizard))
    assert get_training_size(wizard) == "7 from 7 patients"
    assert wizard.state.config.recipe == "cov2net"


@pytest.fixture
def two_patient_table(wizard, wait_until, tmp_path):
    """Drop a table that matches one patient of each class, and has one unmatched row."""
    table_path = tmp_path / "labels.csv"
    table_path.write_text("Cases\n\nFolder;Diagnosis\nsecret-spot-0;spot\nsecret-normal-1;normal\nnobody;spot\n")
    drop_paths(wizard, write_synthetic_dataset(tmp_path / "dataset", patient_count=2), table_path)
    wait_until(wizard.next_button.isEnabled)


@pytest.mark.usefixtures("two_patient_table")
def test_labels_page_lists_unmatched_rows_first(wizard):
    assert "2 matched, 1 unmatched, 0 ambiguous" in wizard.data_page.selector.summary_label.text()
    item = wizard.labels_page.mapping_editor.row_table.topLevelItem(0)
    assert [item.text(column_index) for column_index in (0, 1, 3)] == ["Row 6", "nobody", "Unmatched: no image has it"]


@pytest.mark.usefixtures("two_patient_table")
def test_split_page_rejects_too_few_patients(wizard, advance_to):
    advance_to(wizard.split_page)
    assert "comes from 1 patient;" in wizard.split_page.error_label.text()
    assert not wizard.next_button.isEnabled()


@pytest.fixture
def mapping_editor(wizard, advance_to, tmp_path):
    """The editor of a table with two label columns. The second calls half of the spot patients "spot1"."""
    dataset_directory = write_synthetic_dataset(tmp_path / "dataset", patient_count=4)
    lines = ["Folder,Dx,Ground truth"]
    for directory in dataset_directory.glob("*/*"):
        class_name = directory.parent.name
        is_variant = class_name == "spot" and int(directory.name[-1]) % 2
        lines.append(f"{directory.name},{class_name},{'spot1' if is_variant else class_name}")
    table_path = tmp_path / "labels.csv"
    table_path.write_text("\n".join(lines))
    drop_paths(wizard, dataset_directory, table_path)
    advance_to(wizard.labels_page)
    return wizard.labels_page.mapping_editor


def test_labels_page_asks_for_ambiguous_label_column(wizard, mapping_editor):
    assert "Dx or Ground truth?" in mapping_editor.question_label.text()
    assert not wizard.next_button.isEnabled()


def test_labels_page_merges_renamed_classes(wizard, mapping_editor, wait_until):
    column_list = mapping_editor.label_column_list
    click_widget(column_list.viewport(), column_list.visualItemRect(column_list.item(2)).center())
    wait_until(wizard.next_button.isEnabled)
    assert wizard.state.class_names == ("normal", "spot", "spot1")
    table = mapping_editor.class_table
    (item,) = table.findItems("spot1", Qt.MatchFlag.MatchExactly)
    click_widget(table.viewport(), table.visualItemRect(item).center())
    name_edit = table.indexWidget(table.indexFromItem(item, 2))
    name_edit.selectAll()
    QTest.keyClicks(name_edit, "Spot")
    QTest.keyClick(name_edit, Qt.Key.Key_Return)
    wait_until(lambda: len(wizard.state.class_names) == 2)

"""Edits the mapping of a label table's columns and the names of its classes, with a preview of the rows."""

from collections import Counter
from functools import partial

from msgspec import structs
from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QGridLayout, QTreeWidgetItem, QWidget

from ctviewer.training.data.cases import LabeledDataset
from ctviewer.training.data.findings import parse_label_names
from ctviewer.training.data.tables.headings import ROLES
from ctviewer.training.data.tables.mapping import MappingProposal, TableMapping
from ctviewer.ui.widgets import (
    MAX_TABLE_ROWS,
    CheckBoxList,
    Table,
    ValueComboBox,
    connect_signals,
    create_column,
    create_label,
    create_row,
    wrap_layout,
)
from ctviewer.workspace.session import Session
from ctviewer.workspace.wizard.dataset_loader import DatasetLoader, LoadResult

_MAX_CLASS_ROWS = 250
_MAX_COLUMN_WIDTH_PX = 150
_ROLES_PER_COLUMN = 6
_NEW_NAME_COLUMN = 2
_EMPTY_CELL_OPTIONS = {
    "": "Empty cells\u2026",
    "unknown": "Empty cells are unknown",
    "absent": "Empty cells mean absent",
}


class MappingEditor(QWidget):
    """Shows the proposed mapping, and asks the user where it is ambiguous."""

    def __init__(self, loader: DatasetLoader, session: Session) -> None:
        super().__init__()
        self._loader = loader
        self._session = session
        self._displayed_result: LoadResult | None = None
        self.question_label = create_label(role="warning", wrap=True)
        self._sheet_list = CheckBoxList(lambda names: loader.set_mapping(TableMapping(names)), "Sheets")
        self.label_column_list = CheckBoxList(self._set_label_columns, "Label columns")
        self._empty_cell_combo = ValueComboBox(
            self._set_empty_cell_meaning, _EMPTY_CELL_OPTIONS, "What an empty label cell means"
        )
        self._role_combos = {
            role: ValueComboBox(partial(self._set_role_column, role), tooltip=title) for role, title in ROLES.items()
        }
        self._sheet_panel = wrap_layout(create_column(create_label("SHEETS", "heading"), self._sheet_list))
        column_layout = create_row(
            self._sheet_panel,
            create_column(create_label("LABEL COLUMNS", "heading"), self.label_column_list, self._empty_cell_combo),
            create_column(create_label("OTHER COLUMNS", "heading"), self._create_role_grid(), None),
            spacing=14,
        )
        for index, stretch in enumerate((1, 2, 5)):
            column_layout.setStretch(index, stretch)
        self._column_panel = wrap_layout(column_layout)
        self._column_panel.setMaximumHeight(200)
        self.class_table = Table("Class or finding", "Cases", "Use as")
        self.class_table.itemClicked.connect(lambda item: self.class_table.editItem(item, _NEW_NAME_COLUMN))
        self.class_table.setEditTriggers(Table.EditTrigger.NoEditTriggers)
        self.class_table.itemChanged.connect(self._rename_class, Qt.ConnectionType.QueuedConnection)
        self.row_table = Table("Row", "Key", "Label", "Status")
        hint = create_label(
            "Click a class to rename it. Classes with the same name are merged, and an empty name excludes a class.",
            "muted",
        )
        table_layout = create_row(self.class_table, self.row_table, spacing=14)
        table_layout.setStretch(0, 2)
        table_layout.setStretch(1, 3)
        self.setLayout(create_column(self.question_label, self._column_panel, table_layout, hint, spacing=8))
        connect_signals(self._refresh, loader.changed)
        self._refresh()

    def _create_role_grid(self) -> QGridLayout:
        grid = QGridLayout()
        for index, (role, combo) in enumerate(self._role_combos.items()):
            combo.setSizeAdjustPolicy(ValueComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
            row_index = index % _ROLES_PER_COLUMN
            column_index = index // _ROLES_PER_COLUMN * 2
            grid.addWidget(create_label(ROLES[role], "muted"), row_index, column_index)
            grid.addWidget(combo, row_index, column_index + 1)
            grid.setColumnStretch(column_index + 1, 1)
        return grid

    def _set_label_columns(self, headings: tuple[str, ...]) -> None:
        self._loader.set_mapping(structs.replace(self._loader.config.mapping, label_columns=headings))

    def _set_empty_cell_meaning(self, meaning: str) -> None:
        self._loader.set_mapping(structs.replace(self._loader.config.mapping, blanks=meaning))

    def _set_role_column(self, role: str, heading: str) -> None:
        mapping = self._loader.config.mapping
        self._loader.set_mapping(structs.replace(mapping, columns=mapping.columns | {role: heading}))

    def _rename_class(self, item: QTreeWidgetItem) -> None:
        self._loader.rename_class(item.text(0), item.text(_NEW_NAME_COLUMN).strip())

    def _refresh(self) -> None:
        result = self._loader.result
        if result is self._displayed_result or (self._loader.is_loading and result.discovered_images):
            return
        self._displayed_result = result
        proposal = result.proposal
        self.question_label.setText(proposal.question.text if proposal and proposal.question else "")
        self.question_label.setVisible(bool(self.question_label.text()))
        for widget in (self._column_panel, self.row_table):
            widget.setVisible(proposal is not None)
        if proposal:
            self._show_proposal(proposal)
        self._show_classes(result.raw_dataset)
        self._show_row_matches(result.raw_dataset)

    def _show_proposal(self, proposal: MappingProposal) -> None:
        mapping = proposal.mapping
        headings = [heading for grid in proposal.selected_grids[:1] for heading in grid.headings if heading]
        self._sheet_panel.setVisible(len(proposal.grids) > 1)
        self._sheet_list.set_names([grid.name for grid in proposal.grids], mapping.sheets)
        self.label_column_list.set_names(headings, mapping.label_columns)
        self._empty_cell_combo.set_value(mapping.blanks or ("" if proposal.question else "unknown"))
        for role, combo in self._role_combos.items():
            combo.set_options({"": "None"} | {heading: heading for heading in headings})
            combo.set_value(mapping.columns.get(role, ""))

    def _show_classes(self, dataset: LabeledDataset | None) -> None:
        cases = dataset.cases if dataset else []
        counts = Counter(name for case in cases for name in parse_label_names(case.label))
        renames = self._loader.config.renames
        rows = [(name, f"{count:,}", renames.get(name, name)) for name, count in counts.most_common(_MAX_CLASS_ROWS)]
        with QSignalBlocker(self.class_table):
            self.class_table.set_rows(rows, _MAX_COLUMN_WIDTH_PX)
            for row_index in range(len(rows)):
                if item := self.class_table.topLevelItem(row_index):
                    item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)

    def _show_row_matches(self, dataset: LabeledDataset | None) -> None:
        """List the table rows of `dataset`, starting with those that did not match an image."""
        matches = sorted(dataset.matches if dataset else [], key=lambda match: match.status == "matched")
        is_patient_hidden = self._session.settings.preferences.hide_patient
        rows = [
            (
                match.row.location,
                "(hidden)" if is_patient_hidden else match.key,
                match.row.label,
                f"{match.status.capitalize()}: {match.reason}" if match.reason else match.status.capitalize(),
            )
            for match in matches[:MAX_TABLE_ROWS]
        ]
        self.row_table.set_rows(rows, _MAX_COLUMN_WIDTH_PX)

"""The reader's training label for the series and for the current slice."""

from functools import partial

from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

from ctviewer.ui.widgets import connect_signals, create_button, create_column, create_label, escape_mnemonics
from ctviewer.workspace.session import Session
from ctviewer.workspace.viewer.label_controller import MAX_LABEL_COUNT


class LabelPanel(QWidget):
    """One button for each label."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.buttons = [
            create_button("", partial(session.label_controller.toggle_label, index, False))
            for index in range(MAX_LABEL_COUNT)
        ]
        grid = QGridLayout()
        for index, label_button in enumerate(self.buttons):
            label_button.setCheckable(True)
            label_button.setProperty("role", "tight")
            label_button.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            grid.addWidget(label_button, *divmod(index, 2))
        self.heading = create_label(role="heading")
        self.unconfirmed = create_label(role="warning", wrap=True)
        self.slice_label = create_label(role="muted")
        self.setLayout(create_column(self.heading, grid, self.unconfirmed, self.slice_label))
        connect_signals(
            self._refresh, session.label_controller.changed, session.settings.changed, session.analyses.progressed
        )
        connect_signals(self._refresh_slice_label, session.viewports.view_changed)

    def _refresh(self) -> None:
        session = self._session
        view_model = session.viewports.active_view_model
        names = session.label_controller.label_names
        series_label = session.label_controller.get_label(False)
        project = session.settings.preferences.project
        self.heading.setText(f"YOUR LABEL IN {project.upper()[:24]}" if project else "YOUR LABEL")
        self.setVisible(bool(names and view_model and not view_model.series.header.synthetic))
        for index, label_button in enumerate(self.buttons):
            label_button.setVisible(index < len(names))
            if index < len(names):
                label_button.setText(f"F{index + 1}  {escape_mnemonics(names[index])}")
                label_button.setChecked(names[index] == series_label)
        unconfirmed_label = None if series_label else session.label_controller.unconfirmed_label
        self.unconfirmed.setText(
            f"Unconfirmed: these files were labelled {unconfirmed_label}, but were modified since."
        )
        self.unconfirmed.setVisible(bool(unconfirmed_label))
        self.slice_label.setVisible(bool(view_model and len(view_model.series) > 1))
        self._refresh_slice_label()

    def _refresh_slice_label(self) -> None:
        slice_label = self._session.label_controller.get_label(True)
        self.slice_label.setText(
            f"This slice: {slice_label}" if slice_label else "With Shift, a key labels this slice."
        )

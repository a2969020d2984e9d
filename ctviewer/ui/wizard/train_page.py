"""Step 6: the progress of training, with live learning curves."""

from ctviewer.training.engine.progress import TrainingProgress
from ctviewer.training.engine.schedule import EpochMetrics
from ctviewer.ui.plots import Plot
from ctviewer.ui.widgets import create_button, create_column, create_label, create_progress_bar, create_row
from ctviewer.ui.wizard.page import Page
from ctviewer.workspace.wizard.state import WizardState

_MARKER_SIZE_PX = 5


class TrainPage(Page):
    """Shows the progress of the job, and cancels or resumes it."""

    title = "Train"
    heading = "Training. You can continue reading in the meantime."

    def __init__(self, state: WizardState) -> None:
        super().__init__(state)
        self.history: tuple[EpochMetrics, ...] = ()
        self._stage_label = create_label()
        self._remaining_time_label = create_label(role="muted")
        self._progress_bar = create_progress_bar()
        self._loss_plot = Plot("Loss", "Epoch", "Cross-entropy")
        self._accuracy_plot = Plot("Validation accuracy", "Epoch", "Balanced, %")
        self.cancel_button = create_button("Cancel", state.cancel_training)
        self.resume_button = create_button("Resume", state.resume_training, "primary")
        header = create_row(
            self._stage_label, None, self._remaining_time_label, self.cancel_button, self.resume_button, spacing=12
        )
        self.setLayout(
            create_column(header, self._progress_bar, create_row(self._loss_plot, self._accuracy_plot), spacing=12)
        )
        state.runner.progressed.connect(self._show_progress)

    def _show_progress(self, progress: TrainingProgress) -> None:
        history = progress.history
        self._stage_label.setText(f"{progress.stage}: epoch {history[-1].number} done" if history else progress.stage)
        self._remaining_time_label.setText(progress.remaining_time_text.capitalize())
        self._progress_bar.setValue(round(progress.completed_fraction * 1000))
        if history and history != self.history:
            self.history = history
            self._draw_learning_curves()

    def _draw_learning_curves(self) -> None:
        for plot in (self._loss_plot, self._accuracy_plot):
            plot.clear()
            plot.getAxis("bottom").setTickSpacing(levels=[(len(self.history) // 10 + 1, 0)])
        epoch_numbers = [epoch.number for epoch in self.history]
        training_losses = [epoch.training_loss for epoch in self.history]
        validation_losses = [epoch.validation_loss for epoch in self.history]
        accuracies_percent = [100 * epoch.validation_accuracy for epoch in self.history]
        self._loss_plot.draw_curve(epoch_numbers, training_losses, 0, "Training", marker_size_px=_MARKER_SIZE_PX)
        self._loss_plot.draw_curve(epoch_numbers, validation_losses, 1, "Validation", marker_size_px=_MARKER_SIZE_PX)
        self._accuracy_plot.draw_curve(epoch_numbers, accuracies_percent, 1, marker_size_px=_MARKER_SIZE_PX)
        self._accuracy_plot.setYRange(0, 100)

    def refresh(self) -> None:
        is_running = self.state.runner.is_running
        is_resumable = self.state.job is not None
        if not is_running:
            self._stage_label.setText(
                "Stopped. Training can resume from the last completed epoch." if is_resumable else "Finished"
            )
            self._remaining_time_label.clear()
        elif not self.cancel_button.isVisible():
            self._stage_label.setText("Starting")
            self._remaining_time_label.clear()
        self.cancel_button.setVisible(is_running)
        self.resume_button.setVisible(is_resumable and not is_running)

    @property
    def is_complete(self) -> bool:
        return self.state.report is not None

"""The message in the window's banner."""

from psygnal import Signal

from ctviewer.errors import InputError, format_error_message


class NotificationModel:
    """Holds the latest message, and the persistent warnings that the user has not dismissed."""

    changed = Signal()

    def __init__(self) -> None:
        self._message = ""
        self._warnings: list[str] = []

    @property
    def text(self) -> str:
        return " ".join(filter(None, (self._message, *self._warnings)))

    def show_message(self, text: str) -> None:
        """Replace the message by `text`, which may be empty. The warnings remain."""
        if text != self._message:
            self._message = text
            self.changed.emit()

    def add_warning(self, text: str) -> None:
        """Show `text` until `dismiss` is called."""
        self._warnings.append(text)
        self.changed.emit()

    def dismiss(self) -> None:
        """Remove the message and the warnings."""
        self._message = ""
        self._warnings.clear()
        self.changed.emit()

    def show_error(self, error: InputError | OSError) -> None:
        """Show the message of `error`."""
        self.show_message(format_error_message(error))

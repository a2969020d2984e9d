"""The Label menu."""

from collections.abc import Callable

from ctviewer.ui.actions.context import ActionContext
from ctviewer.ui.widgets import ask_text
from ctviewer.workspace.viewer.label_controller import MAX_LABEL_COUNT


def toggle_label(context: ActionContext, label_index: int, per_slice: bool) -> None:
    """Toggle the label at `label_index` on the current slice if `per_slice` is True, else on the series."""
    context.session.label_controller.toggle_label(label_index, per_slice)


def ask_initials(context: ActionContext, on_answer: Callable[[str], None]) -> None:
    ask_text(context.window, "Who is labelling?", "This login is shared. Your initials:", "", on_answer)


def edit_label_names(context: ActionContext) -> None:
    def store_names(text: str) -> None:
        names = (name.strip() for name in text.replace(";", ",").split(","))
        unique_names = tuple(dict.fromkeys(name for name in names if name))
        context.session.settings.change(label_names=unique_names[:MAX_LABEL_COUNT])

    prompt = f"Up to {MAX_LABEL_COUNT} names, with commas between them. Leave it empty for the model's classes."
    ask_text(
        context.window, "Name the labels", prompt, ", ".join(context.session.label_controller.label_names), store_names
    )


def show_label_manager(context: ActionContext) -> None:
    from ctviewer.ui.research.labels import LabelManager

    LabelManager(context.window, context.session).show()


def show_review_dialog(context: ActionContext) -> None:
    from ctviewer.ui.research.review import ReviewDialog

    ReviewDialog(context.window, context.session).show()

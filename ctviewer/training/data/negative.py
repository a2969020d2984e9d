"""Identifies the negative class: the class of images without a finding."""

import re

from ctviewer.errors import InputError

NO_NEGATIVE_CLASS = "none"
"""The value of the setting `negative` for a dataset in which every class is a finding."""
_NEGATIVE_LABEL = re.compile(
    r"normals?|negatives?|neg|healthy|controls?|clear|none|no|n|-1|0(\.0)?|false|absent|unremarkable|nad"
    r"|no (acute |significant )?(findings?|abnormality|abnormalities|disease|pathology)|nofinding"
)
_NEGATION = re.compile(r"(?:non ?|not |no |without )(.+)")
_NEGATED_DISEASE = re.compile(r"small|hodgkin|solid|specific|calcified|cardiogenic|tuberculous myco")
"""After "non", these terms name a disease, as in non-small cell carcinoma."""


class AmbiguousNegativeClassError(InputError):
    """The class names do not determine the negative class."""


def _normalize_name(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold())).strip()


def is_negative_label(label: str) -> bool:
    """Return whether `label` explicitly means that there is no finding, as "normal" and "No Finding" do."""
    return bool(_NEGATIVE_LABEL.fullmatch(_normalize_name(label)))


def infer_negative_class(classes: tuple[str, ...], explicit_name: str = "") -> str | None:
    """Return the negative class among `classes`: `explicit_name` if it is set, and otherwise inferred from the names.

    A negative label such as "normal" takes precedence. "Non-X" is negative only if every class name contains X.
    Raises an InputError subclass if some name suggests a negative class but the choice is ambiguous.
    """
    if explicit_name:
        match = next((name for name in classes if name.casefold() == explicit_name.casefold()), None)
        if match is None and explicit_name.casefold() != NO_NEGATIVE_CLASS:
            raise InputError(f"The negative class {explicit_name} is not among {', '.join(classes)}.")
        return match
    negative_labels = [name for name in classes if is_negative_label(name)]
    negated_terms = {name: negation[1] for name in classes if (negation := _NEGATION.fullmatch(_normalize_name(name)))}
    complements = [
        name
        for name, term in negated_terms.items()
        if not _NEGATED_DISEASE.match(term) and all(term in _normalize_name(other) for other in classes)
    ]
    candidates = negative_labels or complements
    if not candidates and not negated_terms and len(classes) == 2:
        candidates = [name for name in classes if _normalize_name(name) == "benign"]
    if len(candidates) == 1 or not (negative_labels or negated_terms):
        return next(iter(candidates), None)
    raise AmbiguousNegativeClassError(
        f"It is not clear whether {' or '.join(candidates or negated_terms)} is the negative class, which has no "
        f"finding. Name that class with the setting negative, "
        f"or use negative={NO_NEGATIVE_CLASS} if every class is a finding."
    )

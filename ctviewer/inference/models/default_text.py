"""Derives a card's display text and its list of unassessed findings from the names of its classes."""

import re

from msgspec import structs

from ctviewer.inference.models.card import ModelCard
from ctviewer.inference.models.classification import format_generic_display_text
from ctviewer.inference.models.segmentation import OPACITY
from ctviewer.inference.models.terminology import TERMINOLOGY

_AFFIRMATIVE_NAME = re.compile(r"yes|y|x|1(\.0)?|\+|true|present|positives?|pos|cases?")


def apply_default_text(card: ModelCard) -> ModelCard:
    """Return a copy of the classifier's `card` with the default `display_text` and `not_assessed`."""
    config = card.classification
    class_names = [name.casefold() for name in config.classes if name != config.negative_class]
    affirmative_names = {name for name in class_names if _AFFIRMATIVE_NAME.fullmatch(name)}
    subject = config.subject.replace("_", " ").casefold() if affirmative_names else ""
    pattern_names = [(subject or "positive") if name in affirmative_names else name for name in class_names]
    if affirmative_names and len(config.classes) == 2:
        display_text = _create_display_text(card, pattern_names) | _create_yes_no_text(card, subject)
    else:
        display_text = _create_display_text(card, pattern_names)
    if card.ct_segmentation:
        display_text.setdefault(OPACITY, TERMINOLOGY.opacity_display_text)
    card = card.with_classification(display_text=display_text)
    return structs.replace(card, not_assessed=_list_not_assessed(card, pattern_names))


def _create_display_text(card: ModelCard, pattern_names: list[str]) -> dict[str, str]:
    config = card.classification
    negative_text = _get_negative_text(card, pattern_names)
    display_text = {}
    for label in config.class_labels:
        fallback_text = negative_text if label == config.negative_class else format_generic_display_text(label)
        display_text[label] = TERMINOLOGY.patterns.get(label.casefold(), fallback_text)
    return display_text


def _get_negative_text(card: ModelCard, pattern_names: list[str]) -> str:
    for group in TERMINOLOGY.get_class_groups(card.image_type).values():
        if set(group.implied_by) & set(pattern_names):
            return group.negative_text
    return "None of its findings was seen" if card.findings else f"No {' or '.join(pattern_names)} pattern found"


def _create_yes_no_text(card: ModelCard, subject: str) -> dict[str, str]:
    config = card.classification
    phrase = f"signs of {subject}" if subject else "pattern like the positive cases"
    positive_text = phrase[0].upper() + phrase[1:]
    return {name: f"No {phrase} found" if name == config.negative_class else positive_text for name in config.classes}


def _list_not_assessed(card: ModelCard, pattern_names: list[str]) -> tuple[str, ...]:
    target_names = (*pattern_names, *(finding.name for finding in card.reported_findings))
    assessed_names = {
        TERMINOLOGY.get_canonical_name(token) for name in target_names for token in (name, *re.split(r"[\W_]+", name))
    }
    finding_names = (TERMINOLOGY.get_canonical_name(finding.name) for finding in card.findings)
    candidate_names = dict.fromkeys((*finding_names, *TERMINOLOGY.not_assessed))
    return tuple(name for name in candidate_names if name not in assessed_names)

"""Chooses the character set of a DICOM object that the app writes or sends."""

from collections.abc import Sequence

from pydicom.charset import convert_encodings, python_encoding
from pydicom.dataset import Dataset

UTF_8 = "ISO_IR 192"
_SINGLE_BYTE_CHARACTER_SETS = tuple(
    f"ISO_IR {registration_number}" for registration_number in (100, 101, 148, 144, 126, 127, 138, 166)
)
_TEXT_VRS = frozenset({"SH", "LO", "ST", "LT", "UT", "UC", "PN"})


def _can_encode(character: str, codecs: Sequence[str]) -> bool:
    return any(character.encode(codec, "ignore") for codec in codecs)


def set_character_set(dataset: Dataset, preferred: Sequence[str] = ()) -> None:
    """Set the SpecificCharacterSet of `dataset`, or remove it if all text is ASCII.

    `preferred` is tried first, then the single-byte sets. UTF-8 is last, because older servers reject it.
    """
    characters = {
        character
        for element in dataset.iterall()
        if element.VR in _TEXT_VRS
        for character in str(element.value)
        if not character.isascii()
    }
    for nested_dataset in (
        dataset,
        *(item for element in dataset.iterall() if element.VR == "SQ" for item in element.value),
    ):
        nested_dataset.pop("SpecificCharacterSet", None)
    preferred_sets = [list(preferred)] if any(preferred) and all(name in python_encoding for name in preferred) else []
    if not characters:
        return
    for names in (*preferred_sets, *([name] for name in _SINGLE_BYTE_CHARACTER_SETS), [UTF_8]):
        codecs = convert_encodings(names)
        if names == [UTF_8] or all(_can_encode(character, codecs) for character in characters):
            dataset.SpecificCharacterSet = names if len(names) > 1 else names[0]
            return

"""Validate names, which appear in paths, and labels, which do not. Both may use any script."""

import unicodedata
from itertools import groupby

from maxent_robustness.errors import UserError

NAME_PUNCTUATION = ".+-"
LABEL_PUNCTUATION = " .,=%()/+-"

_MAX_LENGTH = 64
# File names have at most 255 bytes, and those of summaries add a prefix, a digest and suffixes.
_MAX_BYTES = 192
# Persian and the Indic scripts need the zero-width non-joiner and joiner inside words.
_JOINERS = "\u200c\u200d"


def validate_name(text: str, punctuation: str) -> str:
    """Return `text` in normal form NFC, if it has only letters, digits, _ and `punctuation`.

    Otherwise raise a UserError whose message continues a sentence that starts with the setting.
    """
    text = unicodedata.normalize("NFC", text)
    if problem := _describe_invalid_name(text, punctuation):
        raise UserError(problem, code="invalid-name")
    return text


def _describe_invalid_name(text: str, punctuation: str) -> str | None:
    if not 0 < len(text) <= _MAX_LENGTH or len(text.encode(errors="replace")) > _MAX_BYTES:
        return f"takes 1 to {_MAX_LENGTH} characters, and at most {_MAX_BYTES} bytes of UTF-8"
    for character in text:
        if not _is_allowed(character, punctuation):
            symbols = " ".join(punctuation.strip())
            spaces = ", spaces" if " " in punctuation else ""
            return f"takes letters, digits{spaces} or _ {symbols} but not {character!r}"
    if not _is_alphanumeric(text[0]):
        return f"must start with a letter or digit, not {text[0]!r}"
    return None


def replace_invalid_characters(text: str, punctuation: str, replacement: str) -> str:
    """Replace each run of characters that `validate_name` rejects at their position."""
    text = unicodedata.normalize("NFC", text)
    start = next((index for index, char in enumerate(text) if _is_alphanumeric(char)), len(text))
    runs = groupby(text[start:], lambda character: _is_allowed(character, punctuation))
    prefix = replacement if start else ""
    return prefix + "".join("".join(run) if is_allowed else replacement for is_allowed, run in runs)


def _is_alphanumeric(character: str) -> bool:
    return character.isalnum() or character == "_"


def _is_allowed(character: str, punctuation: str) -> bool:
    is_combining_mark = unicodedata.category(character).startswith("M")
    return _is_alphanumeric(character) or is_combining_mark or character in punctuation + _JOINERS

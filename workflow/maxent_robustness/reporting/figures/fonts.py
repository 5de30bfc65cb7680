"""Finds installed fonts for the characters that matplotlib's default font lacks."""

import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

lazy from matplotlib import font_manager, ft2font

from maxent_robustness.errors import UserError

# Control and format characters, and separators: text layout needs no glyph for them.
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zs", "Zl", "Zp")
_REGULAR_WEIGHT = 400


class FontFallback(NamedTuple):
    families: list[str]
    """The font families to use after the default one."""

    missing_characters: set[str]
    """The characters that no installed font has."""


def find_fallback_fonts(texts: Iterable[str]) -> FontFallback:
    """Select fonts that together have every character of `texts`."""
    missing = {
        character
        for character in "".join(texts)
        if not character.isascii() and unicodedata.category(character) not in _INVISIBLE_CATEGORIES
    }
    if missing:
        default_path = font_manager.findfont(font_manager.FontProperties())
        missing -= _select_covered(font_manager.get_font(default_path), missing)
    if not missing:
        return FontFallback([], set())
    coverage = {family: _select_covered(font, missing) for family, font in _load_regular_fonts()}
    families = []
    # The widest coverage first, so that a letter and its combining marks come from one font.
    while (
        coverage[family := max(coverage, key=lambda name: len(coverage[name] & missing))] & missing
    ):
        families.append(family)
        missing -= coverage[family]
    return FontFallback(families, missing)


def check_fonts(description: str, names: Iterable[str]) -> None:
    """Raise a UserError if no installed font can show one of `names`.

    `description` states what the names are, such as "sensor name".
    """
    names = list(names)
    missing = find_fallback_fonts(names).missing_characters
    for name in names:
        if character := next((character for character in name if character in missing), None):
            raise UserError(
                f"No installed font has the character {character!r} (U+{ord(character):04X} "
                f"{unicodedata.name(character, 'unassigned')}) of the {description} {name!r}, so "
                "the figures could not show it. Install a font for its script, such as Debian's "
                "fonts-noto-cjk or fonts-noto-core, copy one into ~/.fonts, or change the name.",
                code="missing-font",
            )


def _select_covered(font: ft2font.FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}


def _load_regular_fonts() -> Iterator[tuple[str, ft2font.FT2Font]]:
    """Yield each family's most regular face, in a fixed order with sans-serif families first."""
    manager = font_manager.fontManager
    # matplotlib caches its font list, and does not notice fonts that were installed later.
    known_paths = {entry.fname for entry in manager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - known_paths):
        with suppress(OSError, RuntimeError):  # unreadable, or a bitmap font
            manager.addfont(path)
    # Last Resort maps every character to a placeholder.
    loaded_families = {"Last Resort High-Efficiency"}
    for entry in sorted(manager.ttflist, key=_rank_face):
        if entry.name not in loaded_families:
            with suppress(OSError, RuntimeError):  # removed since it was cached
                yield entry.name, ft2font.FT2Font(entry.fname, face_index=entry.index)
                loaded_families.add(entry.name)


def _rank_face(entry: font_manager.FontEntry) -> tuple[bool, int, bool, str]:
    weight = (
        entry.weight if isinstance(entry.weight, int) else font_manager.weight_dict[entry.weight]
    )
    return (
        entry.style != "normal",
        abs(weight - _REGULAR_WEIGHT),
        "Sans" not in entry.name,
        entry.name,
    )

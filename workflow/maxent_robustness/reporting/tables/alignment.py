"""Lays out a table as plain text."""


def align_columns(rows: list[list[str]]) -> list[str]:
    """Return a line per row, with the first column left-aligned and the others right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)])
        for row in rows
    ]

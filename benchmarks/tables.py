"""Markdown tables, a line at a time."""

from collections.abc import Iterable, Sequence


def table_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table_head(columns: Sequence[str]) -> str:
    return table_row(columns) + "\n" + "|---" * len(columns) + "|"

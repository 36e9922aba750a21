"""Comparing names regardless of case and spacing, and writing numbers in sentences."""

import unicodedata
from collections.abc import Iterable


def folded(name: object) -> str:
    """The same for names that differ only in case, spacing, the width of letters or a final full stop."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).removesuffix(".")


def twins(names: Iterable[str], known: Iterable[str] = ()) -> tuple[str, str] | None:
    """An earlier or `known` name, and the first of `names` that is another spelling of it."""
    known = set(known)
    seen = {folded(name): name for name in known}
    for name in names:
        if name not in known and (first := seen.setdefault(folded(name), name)) != name:
            return first, name
    return None


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

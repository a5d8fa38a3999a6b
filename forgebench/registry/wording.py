"""Phrases that messages and reports share."""

from collections.abc import Iterable, Sequence

from forgebench.errors import InputError


def unknown(what: str, name: str, known: Iterable[str], remedy: str, within: str | None = None) -> InputError:
    import difflib

    names = list(dict.fromkeys(known))
    if len(names) > 12:
        names = [*(difflib.get_close_matches(name, names, cutoff=0.4) or names[:3]), "..."]
    place = f" in {within}" if within else ""
    return InputError(f"no {what} {name!r}{place} (there is: {', '.join(names) or 'none'}); {remedy}")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def excluded_note(count: int) -> str:
    """What follows a number of objects."""
    return f" (+{count} excluded)" if count else ""


def listing(names: Sequence[str], limit: int = 10) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more

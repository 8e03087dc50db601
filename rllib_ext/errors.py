"""Errors that the user can put right. The command prints them as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Bad input. The message names the cause and, where there is one, the fix."""


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest known name; empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.55)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""

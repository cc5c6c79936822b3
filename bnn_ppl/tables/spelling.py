"""When two texts are the same word, and which words mean "missing"."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

# Missing in any column.
MISSING = frozenset({"", "?", "n/a", "#n/a", "nan", "<na>", "null", "\\n"})
# Missing among numbers and dates. Among categories, "none" or "NA" may be a real answer.
BLANKS = MISSING | frozenset(
    "- -- --- \u2013 \u2014 . .. ... na nat n.a. n.a nd n.d. nil none missing unknown "
    "#div/0! #value! #ref! #num! #name? #null!".split()
)

_INVISIBLE = re.compile("[\x00-\x08\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_RAISED = re.compile("[\u00b2\u00b3\u00b9\u2070-\u2089]")
_WHOLE = re.compile(r"0*(\d+?)(?:\.0+)?")


def clean(text: str) -> str:
    """Remove stray spaces and invisible characters, and choose one Unicode form."""
    if not (text.isascii() and text.isprintable()):
        # NFKC also unifies full-width letters, but would turn ten squared into 102.
        text = _INVISIBLE.sub("", text)
        text = unicodedata.normalize("NFC" if _RAISED.search(text) else "NFKC", text)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Give what remains of a text without case, spaces, a full stop, or zeros that pad a code."""
    text = clean(text).casefold().replace(" ", "").removesuffix(".")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def spellings(texts: Iterable[str]) -> dict[str, list[str]]:
    """Group texts by their folded form."""
    groups = defaultdict(list)
    for text in texts:
        groups[fold(text)].append(text)
    return dict(groups)


def only_match(text: str, groups: dict[str, list[str]]) -> str | None:
    """Give the one text among `spellings` that this one can stand for, if there is just one."""
    matches = groups.get(fold(text), [])
    return matches[0] if len(matches) == 1 else None

"""Reading one text as a number, a date or a duration, in one given style.

Each parser takes cleaned, lower-case text. It returns the value and its mark (a symbol that must
not change within a column), or None. The parsers of pandas guess a style for each value, which
is how 01/02 and 13/02 end up in different months; these never guess.
"""

import re
from datetime import UTC, datetime

Parsed = tuple[float, str] | None

ZONE = "a time zone"
DAY = 86400.0


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    # Thousands come in threes, or in India in twos and then a three.
    grouped = (
        rf"[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+|[1-9]\d?(?:[{thousands}]\d\d)+,\d{{3}}"
    )
    digits = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"([-+]?) ?([$€£¥₹]?) ?(-?)((?:{digits})(?:e[-+]?\d+)?) ?([$€£¥₹%]?)(-?)")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_DIGITS = {
    ".": str.maketrans("", "", ", '\u2019"),
    ",": str.maketrans(",", ".", ". '\u2019"),
}


def parse_number(text: str, decimal: str) -> Parsed:
    """Read a number such as ``-$1,234.5``, ``3,5 %`` or, as accountants write -12, ``(12)``."""
    if text[0] == "(" and text[-1] == ")":
        text = "-" + text[1:-1]
    # A leading apostrophe is how a spreadsheet keeps a number as text.
    text = text.removeprefix("'").replace("\u2212", "-").replace("\u2013", "-")
    if not (match := _NUMBERS[decimal].fullmatch(text)):
        return None
    sign, before, inner_sign, digits, after, last_sign = match.groups()
    sign += inner_sign + last_sign
    if len(sign) > 1 or (before and after):
        return None
    try:
        return float(sign + digits.translate(_DIGITS[decimal])), before + after
    except ValueError:
        return None


_MONTH_NAMES = (
    "january february march april may june july august september october november december"
).split()
_MONTHS = {name[:end]: k for k, name in enumerate(_MONTH_NAMES, 1) for end in (3, 4, None)}
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{_PART}[-/., ]+{_PART}(?:[-/., ]+(\d{{1,4}}))?"
    r"(?:(?:t|,? (?:at )?)(\d\d?:[\d:.]+(?: ?[ap]m)?) ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?")
_DAYS = re.compile(r"(-?\d+) days?")


def parse_date(text: str, first: str) -> Parsed:
    """Read a date as seconds since 1970; `first` says if 01/02 starts with "day" or "month"."""
    try:
        if not (match := _DATE.fullmatch(text)):
            return None
        *parts, clock, zone = match.groups()
        seconds = datetime(*_year_month_day(text, parts, first), tzinfo=UTC).timestamp()
    except (ValueError, KeyError):
        return None
    if not (time := parse_duration(clock or "0:00", "")) or time[0] > DAY:
        return None
    if zone and zone[0] in "+-":
        minutes = zone[3:].lstrip(":") or "0"
        seconds -= 3600 * int(zone[:3]) + 60 * int(zone[0] + minutes)
    return seconds + time[0], ZONE if zone else ""


def _year_month_day(text: str, parts: list[str], first: str) -> tuple[int, int, int]:
    a, b, c = parts
    if c is None:  # a month: "Mar 2023" or "2023-03", but not a number such as 2023.03
        year, month, day = (a, b, "1") if len(a) == 4 and a.isdigit() else (b, a, "1")
        if len(year) != 4 or (month.isdigit() and not re.fullmatch(r"\d+[-/]\d+", text)):
            raise ValueError
    elif len(a) == 4 and a.isdigit():
        year, month, day = a, b, c
    elif a.isalpha() or (first == "month" and b.isdigit()):
        year, month, day = c, a, b
    else:
        year, month, day = c, b, a
    if len(year) == 2:
        year = ("20" if year < "50" else "19") + year
    if len(year) != 4:
        raise ValueError
    return int(year), int(month) if month.isdigit() else _MONTHS[month], int(day)


def parse_duration(text: str, style: str) -> Parsed:
    """Read ``2 days 03:00:00``, or a time of day such as ``1:45 pm``, as seconds."""
    if match := _DAYS.fullmatch(text):
        return float(match[1]) * DAY, ""
    if not (match := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds = (float(part or 0) for part in match.groups()[:4])
    if match[5]:
        hours = hours % 12 + 12 * (match[5] == "pm")
    # Beside 1:02:03, the text 59:30 is probably minutes, so the two forms must not be mixed.
    return days * DAY + 3600 * hours + 60 * minutes + seconds, "" if match[4] else "h:mm"

"""Finding the training columns in a new table."""

from collections.abc import Collection

from bnn_ppl.data.frames import find_columns
from bnn_ppl.tables.spelling import fold
from bnn_ppl.tables.warn import warn


def locate_columns(
    names: list[str] | None,
    given: list[str] | None,
    count: int,
    width: int,
    needed: Collection[int],
) -> dict[int, int]:
    """Map the positions of training columns to those in a new table.

    Parameters
    ----------
    names, given : list of str or None
        The columns' names in training and now.
    count, width : int
        The number of columns in training and now.
    needed : collection of int
        The retained training columns. The others may be left out of a named table.
    """
    if names is not None and names != given:
        # The names 0, 1, 2, ... are what pandas gives to an array's columns.
        numbered = names == [str(k) for k in range(count)]
        if given is not None and not (numbered and set(names).isdisjoint(given)):
            return _by_name(names, given, needed)
        if not numbered and width == count:
            warn(
                "X does not have valid feature names, but the estimator was fitted with feature "
                f"names. Its columns are taken to be {names}; pass a data frame to match by name."
            )
    if width != count:
        raise ValueError(
            f"X has {width} features, but estimator is expecting {count} features as input. "
            "Pass the columns that fit was given, in their order."
        )
    return {k: k for k in range(count)}


def _by_name(names: list[str], given: list[str], needed: Collection[int]) -> dict[int, int]:
    if len(set(given)) < len(given) or len(set(names)) < len(names):
        raise ValueError(f"X has names that are equal as text. Pass exactly, in order: {names}")
    places = find_columns(given, names, fold)
    extra = sorted(set(given) - {given[place] for place in places.values()})
    if missing := sorted(names[k] for k in needed if k not in places):
        # The headings are scikit-learn's own, which its users and its checks look for.
        lines = ["The feature names should match those that were passed during fit."]
        for heading, listed in (
            ("Feature names unseen at fit time:", extra),
            ("Feature names seen at fit time, yet now missing:", missing),
        ):
            lines += [heading, *(f"- {name}" for name in listed)] if listed else []
        raise ValueError("\n".join([*lines, f"Pass these columns, in any order: {names}"]))
    if extra:
        warn(f"X has columns unseen in training, which are ignored: {extra}. Drop them.")
    return places

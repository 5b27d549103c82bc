"""The names that tools give to the elements of an array: ``theta[1]``, ``Sigma.2.1``, ``r_site[north,Intercept]``."""

import re

Index = tuple[int | str, ...]

_BRACKETS = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]")
# R turns theta[1] into theta.1. when it reads a table. Digits after a leading 0 are decimals, as in dose0.05.
_DOTS = re.compile(r"(.+?)((?:\.(?:0|[1-9][0-9]{0,8})){1,32})\.?")
_INTEGER = re.compile(r"0|[1-9][0-9]{0,8}")


def element_name(name: str, index: Index) -> str:
    """An element, spelled with brackets."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


def split_name(column: str) -> tuple[str, Index]:
    """The variable and the index that a column's name holds."""
    if match := _BRACKETS.fullmatch(column):
        parts = [part.strip() for part in match[2].split(",")]
        return match[1].strip(), tuple(int(part) if _INTEGER.fullmatch(part) else part for part in parts)
    if match := _DOTS.fullmatch(column):
        return match[1], tuple(map(int, match[2][1:].split(".")))
    return column, ()

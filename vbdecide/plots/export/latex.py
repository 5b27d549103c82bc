"""Rows of text as a LaTeX table: names stay text, and numbers line up on the decimal point."""

import re
from collections.abc import Collection, Sequence

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau upsilon "
    "phi chi psi omega"
)
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # pdfLaTeX stops at a Greek letter in text.
    | {chr(code): f"$\\{name}$" for code, name in enumerate(_GREEK.split(), ord("\u03b1")) if name != "-"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, a rule or a line break would take these as its own argument.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)
_NUMBER = r"-?(?:\d+\.?\d*(?:e[+-]\d+)?|inf)"
_CELL = re.compile(
    r"(?P<whole>(?:[<>]= )?-?(?:\d+(?:,\d{3})*|inf))(?P<fraction>\.\d+)?(?P<power>e[+-]\d+)?(?P<percent>%)?"
    rf"(?: (?P<rest>to {_NUMBER}|\[{_NUMBER}, {_NUMBER}\]))?"
)
_MATHEMATICS = {">=": r"\geq", "<=": r"\leq", "inf": r"\infty", "%": r"\%"}


def tabular(rows: Sequence[Sequence[str]], bold: Collection[tuple[int, int]]) -> str:
    """A ``tabular`` with booktabs' rules. ``rows`` starts with the header; ``bold`` holds (row, column) pairs."""
    kinds, columns = zip(
        *(
            _column(cells, {row for row, column in bold if column == at})
            for at, cells in enumerate(zip(*rows, strict=True))
        ),
        strict=True,
    )
    header, *body = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    opening = rf"\begin{{tabular}}{{{''.join(kinds)}}}"
    return "\n".join([opening, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _column(cells: Sequence[str], bold: set[int]) -> tuple[str, list[str]]:
    """The column's type and cells. Intervals get a second column, so that their values line up too."""
    numbers = {row: found for row, cell in enumerate(cells) if row and (found := _CELL.fullmatch(cell))}
    typeset = [cell.translate(_ESCAPES) for cell in cells]
    if 2 * len(numbers) < max(sum(map(bool, cells[1:])), 1):
        return "l", typeset
    split = any(found["rest"] for found in numbers.values())
    if split:
        typeset = [rf"\multicolumn{{2}}{{c}}{{{text}}}" for text in typeset]
    widest = {
        part: max((found[part] or "" for found in numbers.values()), key=len)
        for part in ("fraction", "power", "percent")
    }
    for row, found in numbers.items():
        value = _mathematics("".join(found[part] or "" for part in ("whole", *widest))).replace(",", "{,}")
        missing = re.sub(r"\d", "0", widest["fraction"][len(found["fraction"] or "") :])
        missing += "".join(widest[part] for part in ("power", "percent") if not found[part])
        text = rf"\mathbf{{{value}}}" if row in bold else value
        typeset[row] = rf"${text}\phantom{{{_padding(missing)}}}$" if missing else f"${text}$"
        if split:
            typeset[row] += f" & {_rest(found['rest'] or '')}"
    return r"r@{\ }l" if split else "r", typeset


def _padding(text: str) -> str:
    # The empty group keeps a leading multiplication sign spaced as it is after a number.
    return ("{}" if text.startswith("e") else "") + _mathematics(text)


def _rest(text: str) -> str:
    if text.startswith("to "):
        return f"to ${_mathematics(text.removeprefix('to '))}$"
    return f"${_mathematics(text)}$" if text else ""


def _mathematics(text: str) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text)
    for plain, typeset in _MATHEMATICS.items():
        text = text.replace(plain, typeset)
    return text

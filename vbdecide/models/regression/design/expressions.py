"""The expressions that a formula may hold. formulaic evaluates them as Python, so each is vetted first."""

import ast
from collections.abc import Collection

from vbdecide.core.errors import InputError, unknown

NUMPY_FUNCTIONS = ("abs", "cos", "exp", "expm1", "log", "log10", "log1p", "log2", "maximum", "minimum", "sin", "sqrt")
_ENCODERS = ("C", "I", "Q", "bs", "center", "cr", "offset", "Offset", "poly", "scale", "standardize")
_CONTRASTS = ("Diff", "Helmert", "Sum", "Treatment")
_FUNCTIONS = (*NUMPY_FUNCTIONS, *_ENCODERS, *_CONTRASTS)
_QUALIFIED = {f"np.{name}" for name in NUMPY_FUNCTIONS} | {f"contr.{name.lower()}" for name in _CONTRASTS}
_TAKE_LITERALS = ("C", "bs", "cr", "Treatment", "contr.treatment")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.BitAnd, ast.BitOr)
_MOST_BASIS_COLUMNS = 200


def columns_used(expression: str, known: Collection[str]) -> dict[str, bool]:
    """The columns in an expression, each with whether it is used as a category; raise unless all of it is allowed."""
    from formulaic.utils.code import sanitize_variable_names

    aliases: dict[str, str] = {}
    try:
        tree = ast.parse(sanitize_variable_names(expression, {}, aliases), mode="eval")
    except (SyntaxError, RecursionError, IndexError):
        raise InputError(f"Cannot read the term {expression!r}; write odd column names in backticks.") from None
    used: dict[str, bool] = {}

    def note(name: str, categorical: bool) -> None:
        if name not in known:
            raise unknown("column", name, known)
        used[name] = used.get(name, False) or categorical

    def visit(node: ast.expr, categorical: bool = False, literal: bool = False) -> None:
        """``literal`` allows text and lists, which arithmetic could otherwise repeat without limit."""
        match node:
            case ast.Name(name) if categorical and name in _CONTRASTS and name not in known:
                pass
            case ast.Name(name):
                note(aliases.get(name, name), categorical)
            case ast.Constant(value) if literal or isinstance(value, int | float):
                pass
            case ast.List(items) | ast.Tuple(items) if literal:
                for item in items:
                    visit(item, categorical, True)
            case ast.UnaryOp(operand=operand):
                visit(operand, categorical)
            case ast.BinOp(left, operator, right) if isinstance(operator, _ARITHMETIC) and not _is_huge_power(node):
                visit(left, categorical)
                visit(right, categorical)
            case ast.Compare(left, _, [right]):
                text = any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in (left, right))
                visit(left, text, True)
                visit(right, text, True)
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                note(name, categorical)
            case ast.Call(function, arguments, keywords) if (name := ast.unparse(function)) != "Q":
                if name not in _FUNCTIONS and name not in _QUALIFIED:
                    raise unknown("function in a formula", name, _FUNCTIONS)
                for keyword in keywords:
                    if keyword.arg is None or keyword.arg.startswith("_") or keyword.arg == "out":
                        raise InputError(f"The term {expression!r} passes a keyword that formulas do not allow.")
                for argument in (*arguments, *(keyword.value for keyword in keywords)):
                    visit(argument, categorical or name == "C", name in _TAKE_LITERALS)
                if name in ("poly", "bs", "cr"):
                    _check_basis_size(
                        expression, [*arguments[1:2], *(k.value for k in keywords if k.arg in ("degree", "df"))]
                    )
            case _:
                raise InputError(
                    f"The term {expression!r} holds {ast.unparse(node)!r}; formulas allow only columns, numbers, "
                    "arithmetic, comparisons and the listed functions, so compute it as a column first."
                )

    visit(tree.body)
    return used


def _is_huge_power(node: ast.BinOp) -> bool:
    """Python works out powers of plain integers exactly, however long that takes."""
    if not isinstance(node.op, ast.Pow) or any(isinstance(part, ast.Name) for part in _operands(node)):
        return False
    power = node.right.operand if isinstance(node.right, ast.UnaryOp) else node.right
    plain = isinstance(node.left, ast.Constant) and isinstance(power, ast.Constant)
    return not (plain and isinstance(size := ast.literal_eval(power), int | float) and size <= 300)


def _operands(node: ast.AST) -> list[ast.AST]:
    functions = {part for call in ast.walk(node) if isinstance(call, ast.Call) for part in ast.walk(call.func)}
    return [part for part in ast.walk(node) if part not in functions]


def _check_basis_size(expression: str, sizes: list[ast.expr]) -> None:
    for size in sizes:
        if not (isinstance(size, ast.Constant) and isinstance(size.value, int) and size.value <= _MOST_BASIS_COLUMNS):
            raise InputError(f"The degree or df in {expression!r} must be a whole number up to {_MOST_BASIS_COLUMNS}.")

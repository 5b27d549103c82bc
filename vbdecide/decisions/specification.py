"""Decisions written as text: ``quantile:level=0.95`` on the command line, or a TOML file of them."""

import inspect
import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vbdecide.core.errors import InputError, unknown
from vbdecide.decisions import losses, risks
from vbdecide.decisions.actions import Box, Budget, Choices, Integers, Interval, Simplex
from vbdecide.decisions.decision import Decision

MOST_BYTES = 1_000_000
_KEYS = ("name", "loss", "of", "risk", "actions", "tolerance")
_RISKS = {"mean": risks.Mean, "cvar": risks.CVaR, "entropic": risks.Entropic}
_ACTIONS = {"interval": Interval, "integers": Integers, "box": Box, "budget": Budget, "simplex": Simplex}
_LINEAR_CONSTRAINT = ("A", "lb", "ub")
# Word processors turn a minus into a dash. Inside a quoted name or an index it may be part of a label.
_DASH = re.compile(r"(`[^`]*`|\[[^\[\]]*\])|[\u2013\u2212]")


def parse_decision(fields: Mapping[str, Any]) -> Decision:
    """A decision from text fields. ``loss``, ``risk`` and ``actions`` read ``name:key=value,key=value``."""
    for key, value in fields.items():
        if key not in _KEYS:
            raise unknown("key of a decision", key, _KEYS)
        if key in ("name", "loss", "of", "risk") and not isinstance(value, str):
            raise InputError(f"A decision's {key} must be text in quotes, but got {value!r}.")
    if "loss" not in fields:
        raise InputError("A decision needs a loss, such as quantile:level=0.95; `vbdecide losses` lists them.")
    name, parameters = _split(fields["loss"])
    return Decision(
        losses.get(name, **parameters),
        _DASH.sub(lambda match: match[1] or "-", fields["of"]) if "of" in fields else None,
        actions=_actions(fields.get("actions")),
        risk=_build("risk", _RISKS, fields.get("risk", "mean")),
        tolerance=_tolerance(fields.get("tolerance")),
        name=fields.get("name"),
    )


def read_decisions(path: str | Path) -> list[Decision]:
    """The ``[[decision]]`` tables of a TOML file."""
    try:
        if Path(path).stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is over {MOST_BYTES:,} bytes; split the decisions among several files.")
        text = Path(path).read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    except tomllib.TOMLDecodeError as error:
        # Escapes show the no-break spaces and curly quotes that pasted text brings.
        at = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1 if at else -1]
        raise InputError(f"{path} is not valid TOML: {error} in {line[:80]!a}; correct it.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not valid TOML, which is UTF-8 text; save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} is not valid TOML: its values are nested too deep; write them flat.") from None
    tables = document.get("decision")
    if document.keys() != {"decision"} or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise InputError(f"{path} must hold only [[decision]] tables, each with a loss and of.")
    decisions = []
    for number, table in enumerate(tables, 1):
        try:
            decisions.append(parse_decision(table))
        except InputError as error:
            raise InputError(f"{path}, decision {number}: {error}") from None
    return decisions


def _split(text: str) -> tuple[str, dict[str, Any]]:
    name, _, rest = text.partition(":")
    parameters: dict[str, Any] = {}
    for part in re.split(r",(?=\s*\w+\s*=)", rest) if rest.strip() else ():
        key, equals, value = (piece.strip() for piece in part.partition("="))
        if not equals or key in parameters:
            raise InputError(f"Cannot read {part[:40]!r} in {text[:60]!r}; give each parameter once, as name=value.")
        parameters[key] = _value(value)
    return name.strip(), parameters


def _value(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else re.sub(r"(?<![\w.\"])\.(?=\d)", "0.", text))
    except (ValueError, RecursionError):
        raise InputError(f"{text[:40]!r} is not a number, true, false or a list; write 95% as 0.95.") from None


def _tolerance(given: Any) -> Any:
    try:
        return float(given) if isinstance(given, str) else given
    except ValueError:
        raise InputError(f"tolerance must be a number in the loss's units, but got {given[:40]!r}.") from None


def _build(kind: str, classes: Mapping[str, Any], text: str) -> Any:
    name, parameters = _split(text)
    if name.lower() not in classes:
        raise unknown(kind, name, classes)
    chosen = classes[name.lower()]
    known = dict(inspect.signature(chosen).parameters)
    linear = _LINEAR_CONSTRAINT if known.pop("constraints", None) else ()
    for key in parameters.keys() - {*known, *linear}:
        raise unknown(f"parameter of {name}", key, [*known, *linear])
    if missing := [key for key, wanted in known.items() if wanted.default is wanted.empty and key not in parameters]:
        raise InputError(f"{name} needs {' and '.join(missing)}; write {name}:{missing[0]}=...")
    if rows := {key: parameters.pop(key) for key in linear if key in parameters}:
        parameters["constraints"] = _linear_constraint(rows)
    return chosen(**parameters)


def _linear_constraint(fields: dict[str, Any]) -> Any:
    from scipy.optimize import LinearConstraint

    advice = "A linear constraint needs a table A, with lb, ub or both for its rows, as in A=[[1,1,0]],ub=[50]."
    if "A" not in fields or len(fields) == 1:
        raise InputError(advice)
    try:
        return LinearConstraint(**fields)
    except (TypeError, ValueError):
        raise InputError(advice) from None


def _actions(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    listed = given.lstrip().startswith(("[", "{"))
    return Choices(_value(given)) if listed else _build("kind of actions", _ACTIONS, given)

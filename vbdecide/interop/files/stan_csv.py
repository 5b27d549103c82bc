"""CmdStan's CSV: what its settings, comments and sampler columns say about its rows."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vbdecide.core.errors import InputError
from vbdecide.core.types import Array
from vbdecide.interop.files.raw import RawDraws

_SETTING = re.compile(r"#\s*(\w+)\s*=\s*([\w.+-]*)")
_FITTED_PARAMS = re.compile(r"#\s*fitted_params\s*=\s*(.*\S)")
_HEADER = re.compile(r"(?:lp|lp_approx|log_p)__,[\w.:,]*[\w.]")
_ROW = re.compile(r"-?[\di][\w.,+ -]*")
_TRUE = ("true", "1")
_MARKS = {"lp_approx__": "pathfinder", "log_q__": "laplace", "treedepth__": "nuts", "accept_stat__": "mcmc"}
# The sampler columns that the functions below look at.
TELLING_COLUMNS = {"lp__", "log_p__", "log_g__", "converged__", "stepsize__", *_MARKS}


def is_untouched(lines: Sequence[str]) -> bool:
    """Whether a header and the row under it are as Stan writes them, and not as a spreadsheet saved them again."""
    return bool(_HEADER.fullmatch(lines[0])) and all(map(_ROW.fullmatch, lines[1:]))


def ends_whole(row: str, n: int, comments: Sequence[tuple[int, str]]) -> bool:
    """Stan ends every line, so a last row without an end is whole only if no row and no digit is missing."""
    config = settings(comments)
    if (promised := promised_rows(config)) is None:
        return True
    digits = re.sub(r"e.*|\D", "", row.rpartition(",")[2]).lstrip("0")
    # Stan leaves out trailing zeros, so one digit fewer is common.
    return n == promised and len(digits) >= (count(config, "sig_figs") or 6) - 1


def settings(comments: Sequence[tuple[int, str]]) -> dict[str, str]:
    """The ``name = value`` pairs in comments, each given with the number of rows above it."""
    matches = (_SETTING.match(text) for _, text in reversed(comments))
    return {match[1]: match[2].lower() for match in matches if match}


def promised_rows(config: Mapping[str, str]) -> int | None:
    """How many rows a finished run writes, where the settings say."""
    method = config.get("method")
    if method == "sample" and "num_samples" in config:
        return _warm_up_rows(config) + _thinned(config, "num_samples")
    if method == "variational":
        return count(config, "output_samples") + 1
    if method == "pathfinder" and count(config, "num_paths") > 1 and config.get("psis_resample", "1") in _TRUE:
        return count(config, "num_psis_draws")
    return count(config, "draws" if method == "laplace" else "num_draws") or None


def first_draw(raw: RawDraws, n: int, stats: Mapping[str, Array], comments: Sequence[tuple[int, str]]) -> int:
    """The number of leading rows that are not draws. Records them, and the method, on ``raw``."""
    config = settings(comments)
    if config.get("method") in ("optimize", "optim", "diagnose") or "converged__" in stats:
        raise InputError(
            f"{raw.name} holds a point estimate from Stan's optimiser, not draws; "
            "run the laplace, variational or pathfinder method to get draws."
        )
    raw.method = _method(config, stats)
    raw.tool = "stan" if raw.method or "stan_version_major" in config else None
    raw.independent = raw.method in ("meanfield", "fullrank", "advi", "laplace")
    raw.approximate = raw.independent or raw.method == "pathfinder"
    raw.resampled = raw.method == "pathfinder" and config.get("psis_resample", "true") in _TRUE
    raw.in_chain_order, raw.n_rows = "method" in config or "stepsize__" in stats, n
    raw.fitted_params = next((match[1] for _, text in comments if (match := _FITTED_PARAMS.match(text))), None)
    if (promised := promised_rows(config)) and n < promised:
        raw.set_aside.append(f"{raw.name} has {n} of the {promised} rows that its settings promise.")
    if raw.method in ("meanfield", "fullrank", "advi"):
        # CmdStan writes zeros for the densities of the summary row; before 2.19 it wrote no densities at all.
        densities = [stats[key][:1] for key in ("log_p__", "log_g__") if key in stats]
        if n and (n == promised or not np.any(np.nan_to_num(densities, posinf=0, neginf=0))):
            raw.set_aside.append("The first row is ADVI's summary, not a draw.")
            return 1
    if not (warm_up := _leading_warm_up(n, config, stats, comments)):
        return 0
    if n <= warm_up:
        raise InputError(f"{raw.name} ends within its {warm_up} warm-up rows; let the run finish.")
    raw.set_aside.append(f"The first {warm_up} rows of each chain are warm-up.")
    return warm_up


def _leading_warm_up(
    n: int, config: Mapping[str, str], stats: Mapping[str, Array], comments: Sequence[tuple[int, str]]
) -> int:
    """The sampler's own markers come before its settings, which interfaces and editors can leave wrong."""
    ended = next((row for row, text in comments if "Adaptation terminated" in text), n)
    if 0 < ended < n:
        return ended
    if "stepsize__" in stats and config.get("engaged", "true") in _TRUE and not _is_jittered(stats["stepsize__"]):
        return 0  # See adapting().
    promised = _warm_up_rows(config)
    return 0 if ended == 0 and n != promised + _thinned(config, "num_samples") else promised


def adapting(step_sizes: Array) -> Array:
    """Which rows, in chain order, are warm-up: only after it does a row share its step size with a neighbour."""
    if _is_jittered(step_sizes):
        return np.zeros(len(step_sizes), dtype=bool)
    same = np.diff(step_sizes) == 0
    return ~(np.append(same, False) | np.append(False, same))


def _is_jittered(step_sizes: Array) -> bool:
    """Whether the step size has not settled by the end, so that it tells nothing."""
    return len(step_sizes) < 3 or bool(np.ptp(step_sizes[-3:]) != 0)


def add_densities(raw: RawDraws, stats: Mapping[str, Array], comments: Sequence[tuple[int, str]]) -> None:
    """Record the log posterior, and its ratio to the approximation where the rows are plain draws of that."""
    config = settings(comments)
    # ADVI fills lp__ with zeros.
    recorded = [stats[key] for key in ("log_p__", "lp__") if key in stats and stats[key].any()]
    raw.log_density = recorded[0] if recorded else None
    proposals = {"log_g__": True, "log_q__": config.get("jacobian") in _TRUE, "lp_approx__": not raw.resampled}
    # Without the Jacobian, Laplace's two densities are on different scales.
    for column in [column for column, valid in proposals.items() if valid and column in stats and recorded]:
        ratios = recorded[0] - stats[column]
        raw.log_ratios = ratios if np.isfinite(ratios.max()) else None


def with_generated(fit: RawDraws, generated: RawDraws) -> RawDraws:
    """A fit with the quantities that Stan generated from its file: a row for each of its rows, draw or not."""
    if sum(generated.chains) != fit.n_rows:
        raise InputError(
            f"{generated.name} does not have a row for each row of {fit.name}; generate the quantities again."
        )
    first = fit.n_rows - sum(fit.chains)
    return replace(
        fit,
        name=generated.name,
        variables=fit.variables | {key: values[first:] for key, values in generated.variables.items()},
        unusable={key: why for key, why in fit.unusable.items() if key not in generated.variables} | generated.unusable,
        layout=[*fit.layout, *generated.layout],
    )


def _method(config: Mapping[str, str], stats: Mapping[str, Array]) -> str | None:
    if config.get("method") == "variational" or "log_g__" in stats:
        return config["algorithm"] if config.get("algorithm") in ("meanfield", "fullrank") else "advi"
    return next((method for column, method in _MARKS.items() if column in stats), None)


def count(config: Mapping[str, str], key: str) -> int:
    """A whole-number setting, or 0 if there is none."""
    return int(config[key]) if re.fullmatch(r"[0-9]{1,12}", config.get(key, "")) else 0


def _thinned(config: Mapping[str, str], key: str) -> int:
    return math.ceil(count(config, key) / (count(config, "thin") or 1))


def _warm_up_rows(config: Mapping[str, str]) -> int:
    if config.get("save_warmup") not in _TRUE or config.get("algorithm") == "fixed_param":
        return 0
    # RStan's name for the setting is warmup.
    return _thinned(config, "num_warmup" if "num_warmup" in config else "warmup")

"""A study's table, reduced to what figures and printed tables show."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from vbdecide.core.errors import InputError, unknown
from vbdecide.core.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd

_NEEDED = {"dataset", "approximator", "decision", "seed", "trusted", "feasible", "regret_low", "regret_high", "evpi"}


def is_study(frame: "pd.DataFrame") -> bool:
    """Whether this is a study's table, or some of its rows."""
    return set(frame.columns) >= _NEEDED


def scores(frame: "pd.DataFrame", value: str, by: Sequence[str]) -> "pd.DataFrame":
    """One row for each fit within each group: that of its decision with the highest ``value``.

    The columns ``value``, ``low`` and ``high`` are added; ``share_of_evpi`` is put in percent. They are NaN for a
    fit with a cell that raised, has an untrusted reference or breaks a constraint, as its regret then ranks nothing.
    """
    import pandas as pd

    if not isinstance(frame, pd.DataFrame) or not is_study(frame) or frame.empty:
        raise InputError("This is made from a study's table; pass rows of what vb.study gives, with all its columns.")
    if odd := [name for name in (value, *by) if name not in frame]:
        raise unknown("column", odd[0], frame.columns)
    fit = list(dict.fromkeys([*by, "dataset", "approximator", "seed"]))
    frame = frame.reset_index(drop=True)
    if frame.duplicated(list({*fit, "decision"})).any():
        raise InputError("Some cells appear twice; give each study's approximators or data sets their own names.")
    found = pd.to_numeric(frame[value], errors="coerce")
    low, high = (frame[f"regret_{end}"] for end in ("low", "high")) if value == "regret" else (found, found)
    if value == "share_of_evpi":
        # Where nothing is left to learn, a regret of zero is no share at all and any other is without limit.
        found, low, high = (
            (100 * frame[name] / frame["evpi"]).mask(frame[name] == 0, 0.0)
            for name in ("regret", "regret_low", "regret_high")
        )
    usable = frame["trusted"].eq(True) & frame["feasible"].eq(True)
    frame = frame.assign(value=found.where(usable), low=low.where(usable), high=high.where(usable))
    frame.index = frame.groupby(fit, sort=False).ngroup().to_numpy()
    return frame.sort_values("value", na_position="last").drop_duplicates(fit, keep="last").sort_index()


def mean_over_seeds(fits: "pd.DataFrame") -> Estimate:
    """The mean of rows of :func:`scores`, with a 95% interval.

    Student's interval over the seeds is joined in quadrature with the cells' own Monte Carlo error, which does not
    average out, as they may share a reference.
    """
    seeds = fits.groupby("seed")[["value", "low", "high"]].mean()
    mean, low, high = seeds.mean()
    count = len(seeds)
    if not np.isfinite(mean):
        return Estimate(mean, mean, mean)
    spread = special.stdtrit(count - 1, 0.975) * seeds["value"].sem() if count > 1 else 0.0
    least = 0.0 if (seeds["low"] >= 0).all() else -np.inf
    return Estimate(mean, max(mean - np.hypot(mean - low, spread), least), mean + np.hypot(high - mean, spread))

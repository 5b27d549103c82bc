"""What a verdict costs beside default nutpie, in density calls and in CPU seconds after imports and compiling.

python -m benchmarks.verdict_cost [names] [--seeds N] [--keep-peer]

Each verdict is a whole ``vb.evaluate`` of a default mean-field fit, report included, for a point estimate and for a
95% limit. The peer runs 4 chains of 1,000 draws, warm-up counted, in the same process.
"""

import argparse
import json
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd

import vbdecide as vb
from benchmarks import cost_models
from vbdecide.models.counting import counting

LOSSES = {"estimate": vb.losses.Squared(), "limit": vb.losses.Quantile(0.95)}


def peer_cost(name: str, posterior: cost_models.Posterior, keep: bool) -> tuple[int, float, int]:
    """nutpie's calls, seconds and divergences; with ``keep``, those of its last run if there was one."""
    path = cost_models.CACHE / f"{name}.peer.json"
    if not (keep and path.exists()):
        run = cost_models.run_nutpie(posterior.for_nutpie())
        path.write_text(json.dumps([run.calls, run.seconds, run.divergences]))
    return tuple(json.loads(path.read_text()))


def measured(call: Any, *arguments: Any, **options: Any) -> tuple[Any, int, float]:
    began = time.process_time()
    with counting() as tally:
        result = call(*arguments, **options)
    return result, tally.calls, time.process_time() - began


def rows(name: str, seeds: int, keep_peer: bool) -> list[dict[str, Any]]:
    posterior, of = cost_models.load(name), cost_models.ALL[name][1]
    model = posterior.model
    # Each of these may compile on first use.
    z = np.tile(model.initial_point(), (2, 1))
    model.logp(z), model.logp_and_grad(z), model.unconstrain(model.constrain(z))
    peer_calls, peer_seconds, divergences = peer_cost(name, posterior, keep_peer)
    found = []
    for seed in range(seeds):
        fit, fit_calls, fit_seconds = measured(vb.fit, model, rng=seed)
        for use, loss in LOSSES.items():
            report, calls, seconds = measured(vb.evaluate, fit, vb.Decision(loss, of=of), rng=seed)
            found.append(
                {"model": name, "use": use, "verdict": report.verdict, "share": report.share_of_evpi}
                | {"method": report.reference["method"], "calls": calls, "seconds": seconds}
                | {"peer calls": peer_calls, "peer seconds": peer_seconds, "peer diverged": divergences}
                | {"fit calls": fit_calls, "fit seconds": fit_seconds}
            )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(cost_models.CASES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--keep-peer", action="store_true", help="reuse nutpie's last run, to try a change quickly")
    options = parser.parse_args()
    warnings.simplefilter("ignore", vb.ConvergenceWarning)
    # Imports happen on first use, so a small verdict by every route goes first.
    small = vb.fit(vb.Model(lambda p: np.sum(p["x"] - np.exp(p["x"]), axis=1), {"x": vb.real(3)}, vectorized=True))
    vb.evaluate(small, vb.Decision(LOSSES["limit"], of="x[0]"), "mcmc", rng=0)
    table = pd.DataFrame([row for name in options.names for row in rows(name, options.seeds, options.keep_peer)])
    table["fewer calls"] = table["peer calls"] / table["calls"]
    table["less time"] = table["peer seconds"] / table["seconds"]
    print(table.to_string(index=False, float_format="{:.2f}".format))
    with_fit = {
        "fewer calls, with the fit": table["peer calls"] / (table["calls"] + table["fit calls"]),
        "less time, with the fit": table["peer seconds"] / (table["seconds"] + table["fit seconds"]),
    }
    for label, ratios in ({column: table[column] for column in ("fewer calls", "less time")} | with_fit).items():
        worst = table["model"][ratios.idxmin()]
        print(f"{label}: geometric mean {np.exp(np.log(ratios).mean()):.1f}, worst {ratios.min():.1f} ({worst})")
    print(f"most seconds over the peer: {(table['seconds'] - table['peer seconds']).max():.2f}")
    print(f"a fit's largest share of the peer's calls: {(table['fit calls'] / table['peer calls']).max():.3f}")


if __name__ == "__main__":
    main()

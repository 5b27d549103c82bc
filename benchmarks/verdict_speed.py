"""The time of a full verdict against a peer's variational fit plus a peer's NUTS, on the same cores.

    python -m benchmarks.verdict_speed [model ...] [--rows 50000]

Every run is a fresh process that loads its data. The peers' pipeline is the quickest variational fit plus the
quickest NUTS, less the imports that the two share if they come from one library. A peer is stopped once it is
slower than a rival, since only the quickest counts. ``nuts_only`` compares a NUTS reference with nutpie itself.
Our times are means of two runs. Ours "after imports" follows a verdict on eight schools, which forces lazy imports.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from functools import lru_cache
from importlib import import_module

QUANTITIES = {"eight_schools": "theta[0]", "wells": "arsenic", "radon": "floor", "large": "x5"}
# The likeliest winner comes first, so that the others are stopped early.
VARIATIONAL = ("numpyro_svi", "pymc_advi")
NUTS = ("nutpie", "numpyro_nuts")
IMPORTS = {
    "ours": ("vbdecide.evaluation.evaluate", "vbdecide.approximators.fit", "arviz_stats.base", "formulaic", "ot"),
    "numpyro_svi": ("numpyro.infer",),
    "numpyro_nuts": ("numpyro.infer",),
    "pymc_advi": ("pymc",),
    "nutpie": ("nutpie",),
}


def verdict(name: str, rows: int) -> None:
    import vbdecide as vb
    from benchmarks.posteriors import load

    fit = vb.fit(load(name, rows), rng=0)
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.95), of=QUANTITIES[name]), rng=0)
    print(report, file=sys.stderr)
    if report.verdict == "undetermined":
        sys.exit(f"No verdict on {name}: {report.reason}")


def child(who: str, name: str, rows: int, warm: bool) -> None:
    """Do one job and print the seconds after imports. Lazy imports are forced first only if ``warm``."""
    for module in IMPORTS[who] if warm else ():
        import_module(module)
    if who == "ours" and warm:
        verdict("eight_schools", rows)
    peer = None if who == "ours" else import_module("benchmarks.peers").PEERS[who]
    began = time.perf_counter()
    if peer is None:
        verdict(name, rows)
    else:
        peer(name, 0, rows)
    print(json.dumps(time.perf_counter() - began))


def timed(who: str, name: str, rows: int, warm: bool, limit: float | None = None) -> tuple[float, float] | None:
    """Seconds of the whole process and of its work after imports; None if it passed ``limit``."""
    command = [sys.executable, "-m", __spec__.name, name, "--rows", str(rows), "--child", who, *["--warm"] * warm]
    began = time.perf_counter()
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit)
    except subprocess.TimeoutExpired:
        return None
    if done.returncode:
        sys.exit(f"{who} failed on {name}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - began, json.loads(done.stdout.splitlines()[-1])


def quickest(peers: tuple[str, ...], name: str, rows: int) -> dict[str, tuple[float, float]]:
    """The times of those peers that finish while they might still be quickest, in all or after imports."""
    times: dict[str, tuple[float, float]] = {}
    for peer in peers:
        limit = min((whole + 3 for whole, _ in times.values()), default=None)
        if result := timed(peer, name, rows, True, limit):
            times[peer] = result
    return times


def compare(name: str, rows: int) -> None:
    runs = [[timed("ours", name, rows, warm) for _ in range(2)] for warm in (False, True)]
    ours, ours_warm = (statistics.mean(run[i] for run in runs[i] if run) for i in (0, 1))
    fits, samplers = quickest(VARIATIONAL, name, rows), quickest(NUTS, name, rows)
    pipeline, pair = min(
        (fit[0] + sampler[IMPORTS[a] == IMPORTS[b]], f"{a} + {b}")
        for a, fit in fits.items()
        for b, sampler in samplers.items()
    )
    alone, peer = min((after, peer) for peer, (_, after) in samplers.items())
    print(f"{name}: whole process {ours:.2f} s against {pipeline:.1f} s ({pair}): {pipeline / ours:.1f} times")
    print(f"{name}: after imports {ours_warm:.2f} s against {alone:.1f} s ({peer}): {alone / ours_warm:.1f} times")


def nuts_only(rows: int) -> None:
    """Our NUTS rung, with its search and checks, and bare nutpie: one density, the same effective size."""
    import numpy as np
    import nutpie  # noqa: F401  (imported before the clock starts)

    import vbdecide as vb
    from benchmarks import peers

    density, dim = peers.numpy_density("radon", rows)
    # The peer's function gives value and gradient at once, and neither side should pay for it twice.
    both = lru_cache(1)(lambda z: density(np.frombuffer(z)))
    model = vb.Model(
        lambda p: both(p["z"].tobytes())[0], {"z": vb.real(dim)}, grad=lambda p: {"z": both(p["z"].tobytes())[1]}
    )
    began = time.perf_counter()
    bare = vb.Reference.from_draws(vb.Draws(peers.nutpie_nuts("radon", 0, rows), chains=peers.CHAINS))
    middle = time.perf_counter()
    size = bare.diagnostics.effective_size
    ours = vb.reference(model, "nuts", effective_size=size, rng=0).diagnostics.effective_size
    theirs, own = middle - began, time.perf_counter() - middle
    print(
        f"nuts_only (radon as a plain density): {own:.1f} s for {ours:,.0f} effective draws against nutpie's "
        f"{theirs:.1f} s for {size:,.0f}: {own / theirs:.2f} times its time, "
        f"{own / ours / (theirs / size):.2f} for each effective draw"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[*QUANTITIES, "nuts_only"])
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--child", choices=IMPORTS, help=argparse.SUPPRESS)
    parser.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for name in arguments.models:
        if arguments.child:
            child(arguments.child, name, arguments.rows, arguments.warm)
        elif name == "nuts_only":
            nuts_only(arguments.rows)
        elif name in QUANTITIES:
            compare(name, arguments.rows)
        else:
            parser.error(f"unknown model {name!r}; choose from {', '.join(QUANTITIES)}, nuts_only")


if __name__ == "__main__":
    main()

"""Run the case studies, and write what each prints and draws to a folder."""

import argparse
import io
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from joblib import Parallel, delayed, parallel_config

import vbdecide as vb
from case_studies import STUDIES


def write_study(name, folder, quick):
    """Save one study's text and figures, and give its last paragraph, the finding."""
    with redirect_stdout(io.StringIO()) as printed:
        figures = import_module(f"case_studies.{name}").main(quick)
    for label, figure in figures.items():
        for suffix in ("png", "pdf"):
            vb.plots.save(figure, folder / f"{name}_{label}.{suffix}")
    (folder / f"{name}.txt").write_text(printed.getvalue(), encoding="utf-8")
    return printed.getvalue().strip().split("\n\n")[-1]


def write_overview(folder):
    """The README's figure and the example page: an upper limit on the sum of two correlated parameters."""
    fit = vb.fit(vb.models.gaussian([0, 0], [[1, 0.9], [0.9, 1]]), "meanfield", rng=0)
    report = vb.evaluate(fit, vb.Decision(vb.losses.Quantile(0.95), of="theta[0] + theta[1]"), rng=0)
    for suffix in ("png", "pdf"):
        vb.plots.save(report.plot(), folder / f"overview.{suffix}")
    vb.plots.save_html(report, folder / "report.html")


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m case_studies", description=__doc__)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"any of {', '.join(STUDIES)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="smaller problems; needs --folder")
    parser.add_argument("--folder", type=Path, help="where to write (default: figures/)")
    options = parser.parse_args(arguments)
    if odd := [name for name in options.studies if name not in STUDIES]:
        parser.error(f"there is no study {odd[0]!r}; choose from {', '.join(STUDIES)}")
    if options.quick and options.folder is None:
        parser.error("--quick needs --folder, so that it does not overwrite the full results in figures/")
    folder = options.folder or Path(__file__).resolve().parents[1] / "figures"
    folder.mkdir(parents=True, exist_ok=True)
    names = options.studies or STUDIES
    # Threaded linear algebra adds in an order that depends on the number of cores.
    with parallel_config("loky", inner_max_num_threads=1):
        jobs = (delayed(write_study)(name, folder, options.quick) for name in names)
        for name, finding in zip(names, Parallel(2, return_as="generator")(jobs), strict=True):
            print(f"{name}\n{finding}\n", flush=True)
        if not options.studies:
            Parallel(2)([delayed(write_overview)(folder)])


if __name__ == "__main__":
    main()

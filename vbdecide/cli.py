"""The command line: arguments in, report out."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import vbdecide as vb
from vbdecide.core.errors import InputError, VbdecideError

_DECISION_FIELDS = ("loss", "of", "risk", "actions", "tolerance")
_ONE_FIT = "the fit's draws; several files must be its MCMC chains"
_EXAMPLE = """examples:
  vbdecide check advi.csv --reference chain_*.csv
  vbdecide evaluate advi.csv --reference chain_*.csv --loss quantile:level=0.95 --of "beta[2]"

exit status: 0 when a report was made, 2 for bad input, 1 under --strict unless every verdict is safe"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        hint = ", which must come before --reference" if message.endswith("required: FIT") else ""
        raise InputError(f"{message}{hint}; see {self.prog} --help.")


class _Once(argparse.Action):
    """A second value would silently replace the first, and with it a verdict."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            several = "; put several decisions in one --decisions file" if self.dest in _DECISION_FIELDS else ""
            parser.error(f"{option_string} is given twice{several}")
        setattr(namespace, self.dest, values)


def _parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {"epilog": _EXAMPLE, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = _Parser(prog="vbdecide", description="What an approximate posterior costs your decision.", **style)
    parser.add_argument("--version", action="version", version=vb.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit a model to real data and judge two decisions")
    demo.add_argument("--plot", default="vbdecide-demo.png", metavar="FILE", help="where to save the figure")
    demo.set_defaults(run=_demo)
    commands.add_parser("losses", help="list the losses and their parameters").set_defaults(run=_losses)
    for name, summary, files in (
        ("check", "check each parameter's estimate, 95%% interval and sign", _ONE_FIT),
        ("evaluate", "judge one fit on a decision", _ONE_FIT),
        ("compare", "judge several fits against one reference", "one file of draws for each fit"),
    ):
        command = commands.add_parser(name, help=summary, description=summary.replace("%%", "%"), **style)
        command.set_defaults(run=_check if name == "check" else _judge, decisions=None)
        add, once = command.add_argument, partial(command.add_argument, action=_Once)
        add("fits", nargs="+", metavar="FIT", help=files)
        add("--reference", nargs="+", action="extend", metavar="FILE", help="MCMC draws of the same model")
        once("--model", metavar="FILE", help="the Stan program, compiled or not, from which to draw the reference")
        once("--data", metavar="FILE", help="that program's data")
        if name == "check":
            add("--variables", nargs="+", action="extend", metavar="NAME", help="what to check (default: all)")
        else:
            _add_decision_options(once)
        add("--index-base", type=int, choices=(0, 1), help="what to call the first element, in every file")
        add("--max-seconds", type=float, metavar="SECONDS", help="the time allowed, once the files are read")
        add("--json", action="store_true", help="print JSON in place of text")
        add("--plot", metavar="FILE", help="save a figure (.png, .pdf or .svg)")
        add("--html", metavar="FILE", help="save one self-contained page")
        add("--strict", action="store_true", help="exit with 1 unless every verdict is safe")
        add("--seed", type=int, default=0, help="the random seed (default: 0)")
    return parser


def _add_decision_options(once: Callable[..., Any]) -> None:
    once("--loss", help="a loss and its parameters, such as quantile:level=0.95")
    once("--of", metavar="EXPRESSION", help='the quantity that the loss sees, such as "theta[1] - theta[2]"')
    once("--risk", help="mean (the default), cvar:level=0.9 or entropic:aversion=1")
    once("--actions", help="[1,2,5], interval:low=0,high=9, integers:low=0,high=9 or budget:total=100,highs=40")
    once("--tolerance", type=float, help="the regret that does not matter (default: 5%% of EVPI)")
    once("--decisions", metavar="TOML", help="a file of [[decision]] tables, in place of the five options above")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    try:
        options = _parser().parse_args(arguments)
        return int(options.run(options))
    except VbdecideError as error:
        print(f"vbdecide: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _print(text: str) -> None:
    """Print, with an escape for any letter that the output's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def _losses(options: argparse.Namespace) -> int:
    for name, parameters, summary in vb.losses.catalogue():
        print(f"{name}{':' + parameters.replace(' ', '') if parameters else ''}\n    {summary}")
    return 0


def _demo(options: argparse.Namespace) -> int:
    from vbdecide.demo import run

    for paragraph in run(options.plot):
        _print(paragraph + "\n")
    return 0


def _decisions(options: argparse.Namespace) -> list[Any]:
    from vbdecide.decisions.specification import parse_decision, read_decisions

    fields = {name: getattr(options, name) for name in _DECISION_FIELDS if getattr(options, name) is not None}
    if options.decisions and fields:
        raise InputError(f"--decisions and --{next(iter(fields))} both describe the decision; give one or the other.")
    return read_decisions(options.decisions) if options.decisions else [parse_decision(fields)]


def _needs(decisions: list[Any]) -> dict[str, Any]:
    """The variables and elements that the decisions read, so that the rest of a large file can stay on disk."""
    if any(decision.of is None for decision in decisions):
        return {}
    elements = [element for decision in decisions for element in decision.of.elements]
    whole = {element.name for element in elements if not _is_single(element)}
    indices: dict[str, set[Any]] = {}
    for element in elements:
        if element.name not in whole:
            indices.setdefault(element.name, set()).add(element.index)
    return {"variables": list(dict.fromkeys(element.name for element in elements)), "elements": indices}


def _is_single(element: Any) -> bool:
    return bool(element.index) and all(isinstance(i, int) and i >= 0 for i in element.index)


def _validate(options: argparse.Namespace) -> None:
    if options.seed < 0:
        raise InputError(f"--seed cannot be negative, but got {options.seed}.")
    if options.data and not options.model:
        raise InputError("--data is the data of a Stan program; name that too, with --model.")
    inputs = [*options.fits, *(options.reference or ()), options.model, options.data, options.decisions]
    existing = [path for path in inputs if path and os.path.exists(path)]
    for output in (options.plot, options.html):
        if output and os.path.exists(output) and any(os.path.samefile(output, path) for path in existing):
            raise InputError(f"{output} is one of the inputs, and saving would overwrite it; choose another name.")


def _against(options: argparse.Namespace, reading: dict[str, Any]) -> dict[str, Any]:
    """The arguments that say what to judge against, and for how long."""
    return {
        "reference": vb.read(options.reference, **reading) if options.reference else "auto",
        "model": vb.interop.from_cmdstanpy(options.model, options.data) if options.model else None,
        "max_seconds": options.max_seconds,
        "rng": options.seed,
    }


def _check(options: argparse.Namespace) -> int:
    _validate(options)
    reading = {"index_base": options.index_base}
    result = vb.check(vb.read(options.fits, **reading), variables=options.variables, **_against(options, reading))
    return _deliver(result, [result.verdict], options)


def _judge(options: argparse.Namespace) -> int:
    _validate(options)
    decisions = _decisions(options)
    # A model needs every parameter.
    reading = ({} if options.model else _needs(decisions)) | {"index_base": options.index_base}
    if options.command == "evaluate":
        fits = {Path(options.fits[0]).name: vb.read(options.fits, **reading)}
    else:
        fits = {name: vb.read(path, **reading) for name, path in _by_short_name(options.fits).items()}
    if options.command == "evaluate" and len(decisions) == 1:
        report = vb.evaluate(next(iter(fits.values())), decisions[0], **_against(options, reading))
        return _deliver(report, [report.verdict], options)
    comparison = vb.compare(fits, decisions, **_against(options, reading))
    return _deliver(comparison, [report.verdict for report in comparison.reports.values()], options)


def _by_short_name(paths: list[str]) -> dict[str, str]:
    """The files by name, with only as many of their folders as tell them apart."""
    parts = {Path(os.path.abspath(path)).parts: path for path in paths}
    depth = next(depth for depth in count(1) if len({own[-depth:] for own in parts}) == len(parts))
    return {str(Path(*own[-depth:])): path for own, path in parts.items()}


def _deliver(result: "vb.Report | vb.Comparison | vb.Check", verdicts: list[str], options: argparse.Namespace) -> int:
    if options.plot:
        vb.plots.save(result.plot(), options.plot)
    if options.html:
        vb.plots.save_html(result, options.html)
    _print(result.to_json() if options.json else str(result))
    return int(options.strict and set(verdicts) != {"safe"})

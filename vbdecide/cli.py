"""The command line: arguments in, report out."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import vbdecide as vb
from vbdecide.core.errors import InputError, VbdecideError

_DECISION_FIELDS = ("loss", "of", "risk", "actions", "tolerance")
_EXAMPLE = """example:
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
            parser.error(f"{option_string} is given twice; put several decisions in one --decisions file")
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
        ("evaluate", "judge one fit", "the fit's draws; several files must be its MCMC chains"),
        ("compare", "judge several fits against one reference", "one file of draws for each fit"),
    ):
        command = commands.add_parser(name, help=summary, description=summary, **style)
        command.set_defaults(run=_judge)
        add, once = command.add_argument, partial(command.add_argument, action=_Once)
        add("fits", nargs="+", metavar="FIT", help=files)
        add("--reference", nargs="+", action="extend", metavar="FILE", help="MCMC draws of the same model")
        once("--loss", help="a loss and its parameters, such as quantile:level=0.95")
        once("--of", metavar="EXPRESSION", help='the quantity that the loss sees, such as "theta[1] - theta[2]"')
        once("--risk", help="mean (the default), cvar:level=0.9 or entropic:aversion=1")
        once("--actions", help="[1,2,5], interval:low=0,high=9 or integers:low=0,high=9")
        once("--tolerance", type=float, help="the regret that does not matter (default: 5%% of EVPI)")
        once("--decisions", metavar="TOML", help="a file of [[decision]] tables, in place of the five options above")
        add("--index-base", type=int, choices=(0, 1), help="what to call the first element, in every file")
        add("--json", action="store_true", help="print JSON in place of text")
        add("--plot", metavar="FILE", help="save a figure (.png, .pdf or .svg)")
        add("--html", metavar="FILE", help="save one self-contained page")
        add("--strict", action="store_true", help="exit with 1 unless every verdict is safe")
        add("--seed", type=int, default=0, help="the random seed (default: 0)")
    return parser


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


def _losses(options: argparse.Namespace) -> int:
    for name, parameters, summary in vb.losses.catalogue():
        print(f"{name}{':' + parameters.replace(' ', '') if parameters else ''}\n    {summary}")
    return 0


def _demo(options: argparse.Namespace) -> int:
    from vbdecide.demo import run

    for paragraph in run(options.plot):
        print(paragraph, end="\n\n", flush=True)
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
    indices = {
        e.name: {other.index for other in elements if other.name == e.name and _is_single(other)} for e in elements
    }
    whole = {element.name for element in elements if not _is_single(element)}
    return {"variables": list(indices), "elements": {name: indices[name] for name in indices.keys() - whole}}


def _is_single(element: Any) -> bool:
    return bool(element.index) and all(isinstance(i, int) and i >= 0 for i in element.index)


def _judge(options: argparse.Namespace) -> int:
    if options.seed < 0:
        raise InputError(f"--seed cannot be negative, but got {options.seed}.")
    decisions = _decisions(options)
    reading = _needs(decisions) | {"index_base": options.index_base}
    if options.command == "evaluate":
        fits = {Path(options.fits[0]).name: vb.read(options.fits, **reading)}
    else:
        short = len({Path(path).name for path in options.fits}) == len(options.fits)
        fits = {Path(path).name if short else path: vb.read(path, **reading) for path in options.fits}
    reference = vb.read(options.reference, **reading) if options.reference else "auto"
    result: vb.Report | vb.Comparison
    if options.command == "evaluate" and len(decisions) == 1:
        result = vb.evaluate(next(iter(fits.values())), decisions[0], reference, rng=options.seed)
        reports = [result]
    else:
        result = vb.compare(fits, decisions, reference, rng=options.seed)
        reports = list(result.reports.values())
    if options.plot:
        vb.plots.save(result.plot(), options.plot)
    if options.html:
        vb.plots.save_html(result, options.html)
    print(result.to_json() if options.json else result)
    return int(options.strict and any(report.verdict != "safe" for report in reports))

"""Commands about what the compiler fuses. Each docstring is its command's help."""

import argparse
from dataclasses import replace

from dashlab.cli import flags
from dashlab.cli.output import print_result
from dashlab.cli.waiting import finish
from dashlab.features.fusion.analysis import sentences
from dashlab.features.fusion.analysis.difference import compare
from dashlab.features.fusion.cli.output import comparison_lines, report_lines
from dashlab.features.fusion.records.graphs import MODES, CaptureFusion, Mode, parse_shape
from dashlab.records.errors import InputError


def add_fusion_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("compiler").add_argument
    add("--mode", type=str.lower, choices=MODES, help="default: auto, which is static until a size changes")
    add("--preview", action="store_true", help="generate the code without building it: quick, and needs no compiler")
    add("--freezing", action="store_true", help="treat the weights as constants, for inference")
    add("--capture-data", action="store_true", help="keep .item() and sizes that depend on data inside the graph")
    add("--recompile-limit", type=flags.positive, metavar="N", help="graphs for one function; default: torch's own")
    add("--against", metavar="WHAT", help="compare one shape's plan with: static, dynamic, frozen, or batch=1,seq=64")
    add("--code", action="store_true", help="print the generated code too")


def fusion(arguments: argparse.Namespace) -> None:
    """Show what torch.compile fuses, what it does not, and when it compiles again.

    The modes static, dynamic and auto are torch.compile's dynamic=False, True and None. The compiler
    cannot plan for a GPU that is not there, so with --predict the plan is the CPU's. With no C++
    compiler, the command previews. If the compiler fails, the remaining steps run eagerly.

    Bytes read and written are Inductor's own estimates, which ignore the processor's caches. Refusals
    are listed only for neighbouring kernels. The integer inputs that dashlab makes are 0 or 1, so a
    model that calls .item() may compile again less often than on real data.

    In JSON, steps, graphs, kernels and operators are counted from 0. With --against, against holds the
    other side's whole result, and same_plan says whether the plans agree.

    --freezing has no effect in training. With --against, the mode is static unless you give one, or
    dynamic when it is compared with static.
    """
    run = flags.model_spec(arguments)
    spec = CaptureFusion(
        replace(run, compile="off"),
        mode=arguments.mode or (_usual_mode(arguments.against) if run.compile == "off" else run.compile),
        preview=arguments.preview,
        freezing=arguments.freezing,
        capture_data=arguments.capture_data,
        recompile_limit=arguments.recompile_limit,
    )
    other = _other_side(spec, arguments.against) if arguments.against is not None else None
    report = finish(spec, not arguments.no_cache)
    if other is None:
        print_result(vars(report), report_lines(report, arguments.code), arguments.json)
        return
    against = finish(other, not arguments.no_cache)
    difference = compare(report, against)
    lines = [sentences.comparison_sentence(report, against, difference), *comparison_lines(report, against, difference)]
    print_result(vars(report) | {"against": against, "same_plan": difference.same}, lines, arguments.json)


def _usual_mode(against: str | None) -> Mode:
    """At a single shape auto is static, so a comparison says that, or takes the mode that static differs from."""
    if against is None:
        return "auto"
    return "dynamic" if against.strip().lower() in ("static", "auto") else "static"


def _other_side(spec: CaptureFusion, text: str) -> CaptureFusion:
    shapes, word = spec.run.stream.shapes(), text.strip().lower()
    if len(shapes) > 1:
        raise InputError(f"--against compares the plans of single shapes, and this stream has {len(shapes):,} steps.")
    if word == "frozen":
        return replace(spec, freezing=True)
    if mode := next((mode for mode in MODES if mode == word), None):
        return spec.in_mode(mode)
    if "=" not in text:
        raise InputError(f"--against takes static, dynamic, frozen or sizes such as batch=1,seq=64, not {text[:60]!r}.")
    return spec.at(shapes[0] | parse_shape(text))


COMMANDS = [flags.Command(fusion, [flags.add_model, add_fusion_flags, flags.add_common])]

"""The commands that run an unmodified script. Each docstring is its command's help."""

import argparse
import os
import re
import signal
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashlab.allocators.replay import check_choice
from dashlab.analysis.opening.placing import with_allocator
from dashlab.cli import flags
from dashlab.cli.attached import finish_attached
from dashlab.cli.gate import add_gate, check_gate
from dashlab.cli.summary import print_summary
from dashlab.formats.run_writer import save_run
from dashlab.records.cards import CARDS, card_in, card_name
from dashlab.records.errors import InputError
from dashlab.records.placement import DEFAULT_TORCH_VERSION, AllocatorChoice
from dashlab.records.run import Run
from dashlab.records.specs import DEFAULT_SCRIPT_STEPS, DEFAULT_TARGET, RunScript

_OWN_FLAGS = ("--target", "--capacity", "--alloc-conf", "--fail-above", "--fail-on-oom")
_MISPLACED = "{} came after the script's name, so it goes to the script. To give it to dashlab, put it before the name."


def predict(arguments: Namespace) -> None:
    """Run a script on a virtual GPU, and report the memory that it would need.

    Flags come before the script's name. Everything after it goes to the script. No result is cached.
    Near the limit on a job's time, the script is stopped and its steps are kept.

    --torch-version also chooses that release's kernels. The other replay flags place the same requests
    anew, so the script does not see them.

    After 1,000 calls of the model with no update, the script is stopped. To get through a longer start,
    give --steps a number above its count of calls. If the script raises, its steps so far are reported
    and the exit status is 2. Ctrl-C keeps them too.
    """
    asked = flags.allocator_choice(arguments, AllocatorChoice(torch_version=""))
    check_choice(replace(asked, torch_version=DEFAULT_TORCH_VERSION))
    target = card_name(arguments.target) if arguments.target else card_in(arguments.capacity or "")
    spec = replace(
        _script_spec(arguments), target=target or DEFAULT_TARGET, gpus=arguments.gpus, torch_version=asked.torch_version
    )
    run, interruption = finish_attached(spec, keep_stdout_clear=arguments.json)
    if (choice := flags.allocator_choice(arguments, run.own_choice)) != run.own_choice:
        run = with_allocator(run, choice)
    _report(run, arguments, interruption)


def record(arguments: Namespace) -> None:
    """Run a script for real, on the CPU or a GPU, and report the memory that it took.

    This is a real run: it writes real files and reports to your trackers, and no limit on time or
    memory applies. It follows one process. For several ranks, put dashlab.record in the script.
    """
    spec = replace(_script_spec(arguments), predict=False, device=arguments.device)
    run, interruption = finish_attached(spec, keep_stdout_clear=arguments.json)
    _report(run, arguments, interruption)


def _script_spec(arguments: Namespace) -> RunScript:
    script, *rest = arguments.words
    for flag in _OWN_FLAGS:
        if flag in (word.partition("=")[0] for word in rest):
            print(f"dashlab: {_MISPLACED.format(flag)}", file=sys.stderr, flush=True)
    # Links are not resolved, since the script sees its own name as it was given.
    named = script if arguments.is_module else os.path.abspath(os.path.expanduser(script))  # noqa: PTH100, PTH111
    return RunScript(named, rest, str(Path.cwd()), is_module=arguments.is_module, steps=arguments.steps)


def _report(run: Run, arguments: Namespace, interruption: int | None) -> None:
    try:
        if arguments.output:
            save_run(run, arguments.output)
    finally:
        print_summary(run, arguments.json, by=arguments.by)
    if interruption:
        sys.stdout.flush()
        signal.raise_signal(interruption)
    check_gate(run, arguments)
    if run.source.error:
        raise InputError(run.source.error)


class _ScriptWords(argparse.Action):
    def __call__(self, parser: ArgumentParser, arguments: Namespace, words: Any, flag: str | None = None) -> None:
        arguments.words = words[1:] if words[:1] == ["--"] else words
        if not arguments.words:
            parser.error("Name a script, or a module after -m")
        arguments.model = "." if arguments.is_module else arguments.words[0]  # whose files -o must not replace


def _add_script(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = "%(prog)s [FLAGS] (SCRIPT | -m MODULE) [ARGS ...]"
    add("words", nargs=argparse.REMAINDER, action=_ScriptWords, metavar="SCRIPT", help="all that follows goes to it")
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module's name, as with python -m")
    steps = f"stop the script after this many; default: {DEFAULT_SCRIPT_STEPS}"
    add("--steps", type=flags.positive, default=DEFAULT_SCRIPT_STEPS, metavar="N", help=steps)
    add("--json", action="store_true", help="print one JSON object, and the script's own output on standard error")
    add("--no-cache", action="store_true", help=argparse.SUPPRESS)  # as elsewhere, though a script always runs


def _add_card(parser: ArgumentParser) -> None:
    cards = f"the card to predict for: {', '.join(CARDS)}; default: {DEFAULT_TARGET}"
    parser.add_argument("--target", metavar="CARD", help=cards)
    ranks = "run it as the first of N ranks, as under torchrun"
    parser.add_argument("--gpus", type=flags.positive, default=1, metavar="N", help=ranks)


def device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]?))?", text.lower()):
        raise ValueError(text)
    return text.lower()


def _add_device(parser: ArgumentParser) -> None:
    choices = "cpu (which hides the GPUs), cuda or cuda:N; default: the GPU that the script uses, else the CPU"
    parser.add_argument("--device", type=device, default="auto", help=choices)


COMMANDS = [
    flags.Command(predict, [_add_script, _add_card, flags.add_replay, flags.add_saving, flags.add_by, add_gate]),
    flags.Command(record, [_add_script, _add_device, flags.add_saving, flags.add_by, add_gate]),
]

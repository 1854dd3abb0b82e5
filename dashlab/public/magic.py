"""The cell magic `%%dashlab`, which `%load_ext dashlab` adds."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import Any, NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

from dashlab.public.paths import absolute
from dashlab.public.predicting import PredictedBlock
from dashlab.public.recording import RecordedBlock
from dashlab.public.result import Result
from dashlab.records.errors import InputError
from dashlab.records.specs import DEFAULT_TARGET

_USAGE = """%%dashlab predict [--target CARD] [--gpus N] [--as NAME] [-o FILE]
%%dashlab record [--device DEVICE] [--as NAME] [-o FILE]"""


def load_ipython_extension(shell: InteractiveShell) -> None:
    def dashlab(line: str, cell: str) -> Result:
        return _run_cell(shell, line, cell)

    dashlab.__doc__ = f"""Records a cell, or predicts it on a virtual GPU, and shows the result.\n\n{_USAGE}

--as keeps the result in a variable. In the cell, dashlab_step() marks an iteration."""
    shell.register_magic_function(dashlab, "cell")


class _LineParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. The magic takes:\n{_USAGE}")


def _parse(line: str) -> Namespace:
    parser = _LineParser(prog="%%dashlab", add_help=False, allow_abbrev=False)
    modes = parser.add_subparsers(dest="mode", required=True, metavar="predict or record")
    predict, record = (modes.add_parser(mode, add_help=False, allow_abbrev=False) for mode in ("predict", "record"))
    predict.add_argument("--target", default=DEFAULT_TARGET)
    predict.add_argument("--gpus", type=int, default=1)
    record.add_argument("--device")
    for mode in (predict, record):
        mode.add_argument("--as", dest="variable")
        mode.add_argument("-o", "--output", type=absolute)
    try:
        arguments = parser.parse_args(shlex.split(line, comments=True))
    except ValueError as error:
        parser.error(str(error))
    if arguments.variable is not None and not arguments.variable.isidentifier():
        parser.error(f"{arguments.variable!r} is not a variable's name")
    return arguments


def _run_cell(shell: Any, line: str, cell: str) -> Result:
    arguments = _parse(line)
    source = "\n" + shell.transform_cell(cell)  # so that lines are numbered as the cell shows them
    number = shell.execution_count - 1
    code = shell.compile(source, shell.compile.cache(source, number), "exec")
    block = _block(arguments, arguments.variable or f"In[{number}]")
    shell.user_ns["dashlab_step"] = block.step
    try:
        with block:
            exec(code, shell.user_global_ns, shell.user_ns)
    finally:
        if arguments.variable and block._run:  # also after an error, such as running out of memory
            shell.user_ns[arguments.variable] = block.result
    return block.result


def _block(arguments: Namespace, name: str) -> PredictedBlock | RecordedBlock:
    if arguments.mode == "record":
        return RecordedBlock(arguments.output, arguments.device, name)
    try:
        return PredictedBlock(arguments.output, arguments.target, arguments.gpus, name)
    except InputError as error:
        raise UsageError(str(error)) from None

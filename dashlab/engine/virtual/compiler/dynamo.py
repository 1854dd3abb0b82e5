"""Has Dynamo treat the virtual GPU's functions as it treats those of torch that they stand in for."""

import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import config, convert_frame, device_interface, guards, trace_rules
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables import nn_module
from torch._dynamo.variables import torch as torch_variables

from dashlab import workloads
from dashlab.engine.virtual.patches import Patches

_VIRTUAL = Path(__file__).parents[1]
_OURS = _VIRTUAL.parents[1]
_PART_OF_THE_MODEL = _VIRTUAL.parent / "recipes" / "chunked_logits.py"
# Nothing that these call is the program's own code, and some of it is torch's Python, which Dynamo would compile.
_BELOW_THE_PROGRAM = {_VIRTUAL / name for name in ("dispatch.py", "autocast.py", "journal.py")}
# Steps are found by the optimizer's hooks, so they must run. A graph ends at a step in any case.
_CALLS_STEP_HOOKS = "Optimizer.profile_hook_step.<locals>.wrapper"


def special_functions() -> dict[Any, Any]:
    """Dynamo's own handlers for functions of torch. It keeps the table, so the first call must find torch unchanged."""
    return torch_variables.TorchInGraphFunctionVariable._get_handlers()


def adapt_dynamo(patches: Patches) -> None:
    trace_rules.get_torch_obj_rule_map.cache_clear()  # which finds torch's functions by name
    patches.callback(trace_rules.get_torch_obj_rule_map.cache_clear)
    replaced = [(old, new) for old, new in patches.replaced if callable(old) and isinstance(old, Hashable)]
    folded: Any = (torch_variables.constant_fold_functions, torch_variables.constant_fold_functions_need_guards)
    for table in (*folded, special_functions()):
        for old, new in replaced:
            if old in table and new not in table:
                table[new] = table[old]
                patches.callback(table.pop, new)
    patches.set(nn_module, "unpatched_nn_module_call", torch.nn.Module.__call__)
    patches.wrap(guards, "get_guard_fail_reason_helper", _explain_recompile)
    # What Dynamo learns about changing sizes is kept on disk for a job that has a name.
    patches.enter_context(config.patch(automatic_dynamic_local_pgo=False, automatic_dynamic_remote_pgo=False))
    patches.callback(device_interface.caching_worker_device_properties.clear)
    patches.callback(torch._dynamo.reset)


def _explain_recompile(explain: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    try:
        with torch._C._EnableTorchFunction():  # which the error would leave switched off
            return explain(*args, **kwargs)
    except UnicodeDecodeError:  # torch writes the host's index, -1, as a byte
        return "a tensor is on another device"


def skip_our_frames(convert: Callable[..., Any], owner: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
    file = Path(frame.f_code.co_filename)
    is_ours = file.is_relative_to(_OURS) and file.parent != workloads.FOLDER and file != _PART_OF_THE_MODEL
    is_standard = frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names  # which ours call
    if not (is_ours or is_standard or frame.f_code.co_qualname == _CALLS_STEP_HOOKS):
        return convert(owner, frame, *args, **kwargs)
    convert_frame.input_codes.add(frame.f_code)  # so that a reset takes the decision back
    below = _FrameAction.SKIP if file in _BELOW_THE_PROGRAM else _FrameAction.DEFAULT
    return ConvertFrameReturn(frame_exec_strategy=_FrameExecStrategy(_FrameAction.SKIP, below))

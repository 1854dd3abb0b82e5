"""What the compiler's decisions mean, in dashlab's words. They explain a decision, and never make one."""

import re

from dashlab.features.fusion.records.graphs import Graph, Guard
from dashlab.features.fusion.records.plans import FusionRefusal, Kernel, Plan
from dashlab.records.models.formulas import names_in
from dashlab.records.trace import Shape

# By a phrase of Inductor's reason.
_REFUSALS = {
    "memory deps did not match": (
        "The second reads the first's result in another order than it is written, or reads each element many times, "
        "so the first must finish before the second starts."
    ),
    "no shared data": "They do not go through any buffer in the same order, so one loop would save no memory traffic.",
    "intermediate nodes": "The second also needs a result that can only be computed after the first.",
    "score_fusion_memory_threshold": "They share too few bytes for fusing to be worth it.",
    "exceeds max fusion": "Together they would hold more loops than Inductor allows in one kernel.",
    "peak memory": "Fusing them would keep more tensors alive at once.",
    "cycle": "The fused kernel would need its own result, by way of another kernel.",
    "numel": "They loop over different numbers of elements, so they cannot share a grid of threads.",
    "tiling": "Each is fastest with another tiling of its loops, and a kernel has only one.",
    "register spilling": "The kernel would need more registers than a thread has.",
    "device mismatch": "They run on different devices.",
    "must go before": "They cannot be put in this order.",
}
LIBRARY_CALLS = (
    "A library call runs code that was built beforehand, so the scheduler never tries to fuse anything with it and "
    "logs no reason. Only a rewrite of the graph, as under freezing, can put an activation inside one."
)
ABSORBED = "Those rewritten away were merged into another operator, folded into weights, or found needless."


def operator_names(plan: Plan, kernel: Kernel) -> list[str]:
    return [plan.operators[index].name for index in kernel.operators] or [kernel.function.rpartition(".")[2]]


def loops_text(kernel: Kernel) -> str:
    if len(kernel.loops) == 1:
        return f"a loop over {kernel.loops[0]}"
    return f"{len(kernel.loops)} loops, over " + ", ".join(f"({loop})" for loop in kernel.loops)


def read_refusal(plan: Plan, refusal: FusionRefusal) -> str:
    if refusal.reason:
        return next((reading for phrase, reading in _REFUSALS.items() if phrase in refusal.reason), "")
    first, second = plan.kernels[refusal.first], plan.kernels[refusal.second]
    return (
        "The back end declined, as it does when it cannot line the loops up. "
        f"The first ends with a loop over {first.loops[-1]}; the second begins with one over {second.loops[0]}."
    )


def special_sizes(graph: Graph, varying: list[str]) -> list[str]:
    """Such as "batch=1". Torch never lets a size of 0 or 1 be a symbol, so these get a graph of their own."""
    conditions = {guard.condition for guard in graph.guards}
    return [f"{name}={size}" for name in varying for size in (0, 1) if f"{name} == {size}" in conditions]


def read_failure(guard: Guard, shape: Shape) -> str:
    """Why a shape could not use the graph that has this guard."""
    left, equals, right = guard.condition.partition(" == ")
    if ".stride(" in guard.condition:
        return "The sizes fit, but the input lies differently in memory."
    if any(shape.get(name, 2) < 2 for name in names_in(guard.condition)):
        return "Sizes of 0 and 1 always get a graph of their own."
    if equals and left in shape and right in shape:
        return f"{left} and {right} were equal when that graph was traced, so torch gave them one symbol."
    if equals and left in shape and right.isdigit():
        reading = f"That graph is for {left}={right} alone, and {left} is now {shape[left]}."
        if guard.source:
            reading += " It was meant to be dynamic, but the code needed its value."
        return reading
    if actual := re.search(r"size mismatch .* actual (\d+)", guard.torch_text):
        return f"That graph is for this size alone, and it is now {actual[1]}."
    if guard.source.startswith("torch/") and (equals or "!=" in guard.condition):
        return "Torch traced an operator differently depending on this, for the sizes that the model gave it."
    if guard.source.startswith("torch/"):
        return "This limit is torch's own: it chooses other code beyond it."
    if guard.source:
        return "The model's code depends on this condition."
    return "That graph took this Python value as a constant." if equals and ".size(" not in guard.torch_text else ""

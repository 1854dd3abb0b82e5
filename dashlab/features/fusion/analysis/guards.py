"""Rewrites torch's guards and symbols in the model's own dimension names."""

import re
from dataclasses import replace

from dashlab.features.fusion.records.graphs import Guard
from dashlab.features.fusion.records.plans import Operator, Plan
from dashlab.records.models.formulas import names_in

_MISMATCH = re.compile(r"tensor '(.+)' (size|stride) mismatch at index (\d+)\. expected (\d+), actual (\d+)")
_COMPILE_ID = re.compile(r"^\S*?\d+/(\d+)\S*: ")
_LAYOUT = re.compile(r"\.stride\(\)|\.storage_offset\(\)|\._base\b")
# A line of the model. Where torch adds "user code shown...", the guard is its own rule about sizes 0 and 1.
_LINE = re.compile(r"# ([^#]*?)  # (\S+):(\d+) in \S+ \((?!user code shown)")
_TORCH_LINE = re.compile(r"\((?:\S*torch/)?(\S+\.py:\d+) in \S+\)")


def substitute(text: str, formulas: dict[str, str]) -> str:
    def formula(match: re.Match[str]) -> str:
        found, around = formulas[match[0]], text[: match.start()].rstrip()[-1:] + text[match.end() :].lstrip()[:1]
        in_arithmetic = set(around) & set("+-*/%×")
        return f"({found})" if in_arithmetic and set(found) & set("+-*/") else found

    terms = "|".join(map(re.escape, sorted(formulas, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.'])({terms})(?![\w.\[])", formula, text) if formulas else text


def with_names(plan: Plan, symbols: dict[str, str]) -> Plan:
    """Generated code stays as torch wrote it."""

    def named(operators: list[Operator]) -> list[Operator]:
        return [replace(operator, result=substitute(operator.result, symbols)) for operator in operators]

    kernels = [replace(kernel, loops=[substitute(loop, symbols) for loop in kernel.loops]) for kernel in plan.kernels]
    return replace(plan, operators=named(plan.operators), absorbed=named(plan.absorbed), kernels=kernels)


def size_guards(texts: list[str], formulas: dict[str, str]) -> list[Guard]:
    """Those that depend on the shape. Guards on strides follow from the sizes, unless an input's layout changes."""
    guards: dict[str, Guard] = {}
    for guard in (_guard(text, formulas) for text in texts):
        said = guard.torch_text
        if _LAYOUT.search(said) or (".size()" not in said and substitute(said, formulas) == said):
            continue
        left, _, right = guard.condition.partition(" == ")
        if left != right and set(names_in(guard.condition)) - {"and", "or", "not"}:
            guards.setdefault(guard.condition, guard)
    return list(guards.values())


def failed_guards(failures: list[str], formulas: dict[str, str]) -> list[Guard]:
    """Torch gives the first guard that failed for each graph that the function already had."""

    def age(failure: str) -> int:
        match = _COMPILE_ID.match(failure)
        return -int(match[1]) if match else 0

    guards = [_guard(_COMPILE_ID.sub("", failure), formulas) for failure in sorted(failures, key=age)]
    return list({guard.condition: guard for guard in guards}.values())


def _guard(text: str, formulas: dict[str, str]) -> Guard:
    first_line = text.partition("\n")[0]
    condition = said = first_line.partition("#")[0].strip()
    if mismatch := _MISMATCH.match(said):
        condition = "{}.{}()[{}] == {}".format(*mismatch.groups())
    condition = re.sub(r"\.(size|stride)\(\)\[(\d+)\]", r".\1(\2)", substitute(condition, formulas))
    condition = re.sub(r"^(\d+) <= (\S+) and \2 <= (\d+)$", r"\1 <= \2 <= \3", condition)
    condition = re.sub(r"^(\d+) <= (\S+)$", r"\2 >= \1", condition)
    return Guard(condition, _source(first_line), said)


def _source(text: str) -> str:
    if line := _LINE.search(text):
        if line[2].startswith("nn/"):  # one of torch's own layers, whose paths it writes from its package's folder
            return f"torch/{line[2]}:{line[3]}"
        return f"{line[2].rpartition('/')[2]}:{line[3]}: {line[1].rpartition(') and ')[2]}"
    own = _TORCH_LINE.search(text)
    return f"torch/{own[1]}" if own else ""

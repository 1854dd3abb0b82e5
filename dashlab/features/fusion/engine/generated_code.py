"""Splits the Python module that Inductor writes into its kernels and the host code that calls them."""

import ast
import re
import textwrap
from dataclasses import replace

from dashlab.features.fusion.records.plans import Plan


def with_code(plan: Plan, buffers: list[list[str]], module_text: str, host_function: str) -> Plan:
    """`buffers` lists what each kernel writes, which tells its call from other calls of the same function."""
    lines, wanted = module_text.splitlines(), {kernel.function for kernel in plan.kernels}
    kernel_code, host = {}, list[str]()
    for node in ast.walk(ast.parse(module_text)):
        if isinstance(node, ast.FunctionDef) and node.name == host_function:
            text = textwrap.dedent("\n".join(lines[node.lineno - 1 : node.end_lineno]))
            host = [line for line in text.splitlines() if line.strip() and not line.strip().startswith("#")]
        elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            texts = [str(argument.value) for argument in node.value.args if isinstance(argument, ast.Constant)]
            if texts and (name := ast.unparse(node.targets[0])) in wanted:
                kernel_code[name] = texts[-1].strip()

    kernels, position = [], 0
    for kernel, written in zip(plan.kernels, buffers, strict=True):
        calls = [i for i in range(position, len(host)) if f"{kernel.function}(" in host[i].replace(".run(", "(")]
        named = re.compile(rf"\b({'|'.join(written)})\b")
        position = next((i for i in calls if named.search(host[i])), calls[0] if calls else position)
        kernels.append(replace(kernel, call=host[position].strip() if calls else ""))
    return replace(plan, kernels=kernels, host_code="\n".join(host), kernel_code=kernel_code)

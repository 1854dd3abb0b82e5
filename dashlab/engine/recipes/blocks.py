"""Finds the blocks that are checkpointed or sharded one by one."""

from torch import nn

_MOST_NAMED = 4


def repeated_blocks(root: nn.Module) -> list[nn.Module]:
    """The members of the outermost lists of layers."""

    def members(module: nn.Module, kind: type[nn.Module]) -> list[nn.Module]:
        if isinstance(module, kind):
            return [child for child in module.children() if next(child.parameters(), None) is not None]
        return [block for child in module.children() for block in members(child, kind)]

    def callable_parts(block: nn.Module) -> list[nn.Module]:
        if isinstance(block, nn.ModuleList | nn.ModuleDict):  # which has no forward of its own
            return [part for child in members(block, type(block)) for part in callable_parts(child)]
        return [block]

    blocks = members(root, nn.ModuleList) or members(root, nn.Sequential)
    return list(dict.fromkeys(part for block in blocks for part in callable_parts(block)))


def blocks_in_python(root: nn.Module) -> str:
    """An expression for them, of a variable `model`. Empty if it would be long."""
    left, parts = set(repeated_blocks(root)), []
    for name, module in root.named_modules():
        path = _python_path(name)
        if module in left:
            parts.append(path)
        elif isinstance(module, nn.ModuleList | nn.Sequential) and len(module) and left.issuperset(module):
            parts.append(f"*{path}")
            left.difference_update(module)
    return f"[{', '.join(parts)}]" if 0 < len(parts) <= _MOST_NAMED else ""


def _python_path(name: str) -> str:
    if all(part.isidentifier() for part in name.split(".")):
        return f"model.{name}"
    return f"model.get_submodule({name!r})" if name else "model"

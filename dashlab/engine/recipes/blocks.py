"""Finds the blocks that are checkpointed or sharded one by one."""

from torch import nn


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

"""Commands about strides and copies."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

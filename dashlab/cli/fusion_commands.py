"""Commands about what the compiler fuses."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

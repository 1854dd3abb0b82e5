"""The command that writes a report."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

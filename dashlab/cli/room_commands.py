"""The command that readies a server for a room of visitors."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

"""Commands about padding and buckets."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

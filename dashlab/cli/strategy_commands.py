"""Commands about ways to compile and to convolve."""

from dashlab.cli import flags

COMMANDS: list[flags.Command] = []

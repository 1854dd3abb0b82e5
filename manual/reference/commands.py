"""The commands and their flags, from the parser."""

import argparse
from collections import defaultdict
from collections.abc import Iterator

from dashlab import cli
from dashlab.main import build_parser
from dashlab.records.cards import CARDS
from manual.reference.reading import docstring, table, with_flags_as_code

_SHARED_GROUPS = ("model", "shapes", "replay", "gate")


def parsers() -> dict[str, argparse.ArgumentParser]:
    (subparsers,) = (action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction))
    return dict(subparsers.choices)


def blocks() -> Iterator[str]:
    commands = parsers()
    yield "## Commands"
    yield docstring(cli).partition("\n\n")[2]
    summaries = {name: docstring(parser.get_default("command")).partition("\n")[0] for name, parser in commands.items()}
    yield table(["Command", "Does"], [(f"[`{name}`](#dashlab-{name})", text) for name, text in summaries.items()])
    shared: defaultdict[str, dict[str, argparse.Action]] = defaultdict(dict)
    for name, parser in commands.items():
        own, links = [], []
        for group in parser._action_groups:
            if group.title in _SHARED_GROUPS:
                links.append(f"[{group.title}](#the-{group.title}-flags)")
                for action in group._group_actions:
                    shared[group.title].setdefault(_written(action), action)
            else:
                own += [action for action in group._group_actions if _is_listed(action)]
        yield f"### dashlab {name}"
        yield docstring(parser.get_default("command"))
        yield _flag_table(own)
        yield f"It also takes these groups of flags: {', '.join(links)}." if links else ""
    yield "## Shared flags"
    for title in _SHARED_GROUPS:
        groups = (group for parser in commands.values() for group in parser._action_groups if group.title == title)
        yield f"### The {title} flags"
        yield with_flags_as_code(next(groups).description or "")
        yield _flag_table(list(shared[title].values()))


def _is_listed(action: argparse.Action) -> bool:
    return action.help != argparse.SUPPRESS and not isinstance(action, argparse._HelpAction)


def _flag_table(actions: list[argparse.Action]) -> str:
    return table(["Argument", "Meaning"], [(f"`{_written(action)}`", _meaning(action)) for action in actions])


def _written(action: argparse.Action) -> str:
    value = "|".join(map(str, action.choices)) if action.choices else str(action.metavar or action.dest.upper())
    value = f"[{value}]" if action.nargs == "?" else value
    flags = ", ".join(action.option_strings)
    return flags if action.nargs == 0 else f"{flags} {value}".strip()


def _meaning(action: argparse.Action) -> str:
    text = with_flags_as_code((action.help or "") % vars(action)).replace(", ".join(CARDS), "see [cards](#cards)")
    parts = [text]
    if action.default and action.nargs != 0 and "default" not in text:
        parts.append(f"default: {action.default}")
    if isinstance(action, argparse._AppendAction) and "repeat" not in text:
        parts.append("repeatable")
    if action.required and action.option_strings:
        parts.append("required")
    return "; ".join(filter(None, parts))

"""Finds the variable that keeps a pile of tensors alive, by following references from the program's variables."""

import ctypes
import gc
import inspect
import sys
import traceback
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import Node

from dashlab.analysis.owners import is_library_file, source_line
from dashlab.engine.recording.call_sites import is_model_code, shown_file
from dashlab.engine.recording.ledger import Ledger
from dashlab.engine.recording.storages import outermost_models
from dashlab.records.growth import Keeper
from dashlab.records.trace import Category

Route = tuple[str, ...]  # where a variable is, its name, and then each key or attribute
Root = tuple[Route, Any]
_MOST_REFERENCES, _MOST_IN_A_CONTAINER, _LONGEST_ROUTE = 100_000, 20_000, 12
_MORE_FOR_OTHER_HOLDERS = 10_000
_LARGEST_IN_DOUBT = 64  # tensors; the holder of most of a larger pile is taken to be right
_FIRST_SEARCH = 4  # chunks
_FEWEST_OF_A_PILE, _ROWS_LOOKED_BACK = 3, 200_000
_OF_THE_MODEL = [Category.WEIGHTS, Category.GRADIENTS, Category.OPTIMIZER_STATE]
_GRAPH = "<graph>"
_ATOMS = {int, float, bool, str, bytes, type(None)}


class _Reached(NamedTuple):
    address: int
    route: Route


def is_time_to_search(chunks: int) -> bool:
    """Now and then, since a loop's variables are gone once its function has returned."""
    return chunks >= _FIRST_SEARCH and chunks.bit_count() == 1


class Keepers:
    def __init__(self, ledger: Ledger, address_of: Callable[[Tensor], int]) -> None:
        self._ledger, self._address_of = ledger, address_of
        self._by_line: dict[str, Keeper | None] = {}
        self._searched_at: Counter[str] = Counter()  # the size of each line's pile

    @property
    def found(self) -> list[Keeper]:
        return [keeper for keeper in self._by_line.values() if keeper]

    def search(self) -> None:
        """For each line whose tensors pile up."""
        if self._ledger.current_chunk < _FIRST_SEARCH - 1:
            return
        piles = {line: pile for line, pile in _piles(self._ledger).items() if self._is_due(line, len(pile))}
        for line, pile in piles.items():
            self._by_line[line], self._searched_at[line] = None, len(pile)
        for roots in (_users_variables, _variables, _models):
            if wanted := set().union(*(pile for line, pile in piles.items() if not self._by_line[line])):
                found = self._routes_to(wanted, roots())
                for line, pile in piles.items():
                    own = [reached for reached in found if reached.address in pile]
                    self._by_line[line] = self._by_line[line] or _keeper(line, own, len(pile))

    def _is_due(self, line: str, pile_size: int) -> bool:
        """A holder is checked again once its pile has grown, since one that keeps the first few can mislead."""
        if line not in self._by_line:
            return bool(line)
        before = self._searched_at[line]
        return bool(self._by_line[line]) and before <= _LARGEST_IN_DOUBT and 2 * pile_size >= 3 * before

    def _routes_to(self, wanted: set[int], roots: Iterable[Root]) -> list[_Reached]:
        """One for each variable or container that refers to one of them."""
        waiting, found, missing = deque(roots), list[_Reached](), set(wanted)
        seen = {id(value): value for _, value in waiting}  # holds them, as a graph's nodes are made on demand
        followed, most = 0, _MOST_REFERENCES

        def note(route: Route, value: Any) -> None:
            if issubclass(type(value), Tensor) and (address := self._address_of(value)) in wanted:
                found.append(_Reached(address, route))
                missing.discard(address)

        while waiting and followed < most:
            route, value = waiting.popleft()
            with torch._C.DisableTorchFunction(), suppress(Exception):  # the user's objects can do anything
                note(route, value)
                for label, part in islice(_parts_of(value), _MOST_IN_A_CONTAINER):
                    followed += 1
                    is_named = label and route[-1] != _GRAPH and len(route) < _LONGEST_ROUTE
                    if id(part) in seen:
                        note((*route, label) if is_named else route, part)
                    elif type(part) not in _ATOMS:
                        seen[id(part)] = part
                        # A graph is followed to its end at once, since it is deep and the likeliest holder.
                        is_of_graph = label == _GRAPH or route[-1] == _GRAPH
                        add = waiting.appendleft if is_of_graph else waiting.append
                        add(((*route, label) if is_named or label == _GRAPH else route, part))
            if not missing:  # a second holder is seldom far from the first
                most = min(most, 2 * followed + _MORE_FOR_OTHER_HOLDERS)
        return found


def _piles(ledger: Ledger) -> dict[str, set[int]]:
    """By line, the addresses of what is live, where that was made in several chunks or is ever larger."""
    addresses, rows = ledger.survivors()
    site, chunk, size, birth, category = map(
        np.asarray, (ledger.site, ledger.chunk, ledger.size, ledger.birth, ledger.category)
    )
    may_pile = (birth[rows] > 0) & ~np.isin(category[rows], _OF_THE_MODEL)
    addresses, rows = addresses[may_pile], rows[may_pile]
    piles: defaultdict[str, set[int]] = defaultdict(set)
    for number in np.unique(site[rows]):
        own = site[rows] == number
        recent = slice(max(0, rows[own].max() - _ROWS_LOOKED_BACK), rows[own].max() + 1)
        growth = np.diff(size[recent][site[recent] == number])
        is_extended = (growth >= 0).all() and np.count_nonzero(growth) >= _FEWEST_OF_A_PILE - 1
        if is_extended or len(np.unique(chunk[rows[own]])) >= _FEWEST_OF_A_PILE:
            piles[source_line(ledger.stack_of(rows[own][0]))].update(addresses[own].tolist())
    return piles


def _keeper(line: str, found: list[_Reached], pile_size: int) -> Keeper | None:
    """With a second one, if that holds as many, since emptying the first would then free nothing."""
    if not (first := _holder(found, pile_size // 2 + 1)):
        return None
    shared, own = first
    second = _holder([reached for reached in found if reached.route[: len(shared)] != shared], _count(own))
    also = str(_named_keeper(line, *second)) if second and second[0] != shared[: len(second[0])] else ""
    return replace(_named_keeper(line, shared, own), also=also)


def _holder(found: list[_Reached], fewest: int) -> tuple[Route, list[_Reached]] | None:
    """The longest route that leads to at least that many tensors, and those that it leads to."""
    shared: Route = ()
    for length in range(2, _LONGEST_ROUTE + 1):
        groups: defaultdict[Route, list[_Reached]] = defaultdict(list)
        for reached in found:
            if len(reached.route) >= length:
                groups[reached.route[:length]].append(reached)
        route = max(groups, key=lambda route: _count(groups[route]), default=())
        if not route or _count(groups[route]) < fewest or route[-1] == _GRAPH:
            break
        shared, found = route, groups[route]
    return (shared, found) if shared else None


def _count(found: list[_Reached]) -> int:
    return len({reached.address for reached in found})


def _named_keeper(line: str, shared: Route, found: list[_Reached]) -> Keeper:
    held_directly = _count([reached for reached in found if reached.route[-1] != _GRAPH])
    return Keeper(line, "".join(shared[1:])[:200], shared[0], through_graph=2 * held_directly < _count(found))


def _users_variables() -> Iterator[Root]:
    """Searched first, since a library's can lead to so much else that the search ends."""
    return _of_running_functions(with_libraries=False)


def _of_running_functions(with_libraries: bool) -> Iterator[Root]:
    """From the innermost."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if is_model_code(code.co_filename, frame.f_globals) and "/torch/" not in code.co_filename:
            file, is_users = Path(shown_file(code.co_filename)).name, not is_library_file(code.co_filename)
            if code.co_flags & inspect.CO_OPTIMIZED and (is_users or with_libraries):
                yield from _named(f"{code.co_qualname}() of {file}", _locals_of(frame))
            if is_users:
                yield from _named(file, frame.f_globals)


def _variables() -> Iterator[Root]:
    """Of all functions that are running, and then of the user's modules."""
    yield from _of_running_functions(with_libraries=True)
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        if type(path := names.get("__file__")) is str and not is_library_file(path) and is_model_code(path, names):
            yield from _named(Path(path).name, names)


def _models() -> Iterator[Root]:
    return ((("", type(model).__name__), model) for model in outermost_models())


def _named(place: str, variables: dict[str, Any]) -> list[Root]:
    return [((place, name), value) for name, value in list(variables.items()) if not str(name).startswith("__")]


def _locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps the copy that it hands out, which would keep its tensors alive."""
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    if {"locals", "vars", "exec"} & set(frame.f_code.co_names):  # the program itself may be using that copy
        return {}
    variables = dict(kept := frame.f_locals)
    ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)  # so that a tracer does not fill it again
    kept.clear()
    return variables


def _parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Each with how it is written after the value's name."""
    kind = type(value)
    if issubclass(kind, ModuleType) or (issubclass(kind, type) and not _is_users_class(value)):
        return
    if issubclass(kind, Tensor):
        yield _GRAPH, value.grad_fn
    elif issubclass(kind, Node):
        yield from _parts_of_a_node(value)
    elif kind is np.ndarray:
        yield "", value.base
    elif kind is FunctionType:
        yield from (("", part) for part in (value.__closure__, value.__defaults__))
    elif issubclass(kind, dict):
        yield from ((_key_label(key, number), part) for number, (key, part) in enumerate(dict.items(value)))
    elif kind in (list, tuple, deque, set):
        yield from ((f"[{number}]", part) for number, part in enumerate(value))
    else:
        attributes = object.__getattribute__(value, "__dict__") if kind.__dictoffset__ else {}
        if issubclass(kind, torch.nn.Module):
            attributes = attributes.get("_modules", {}) | attributes
        yield from ((f".{name}", part) for name, part in list(attributes.items()))
        yield from (("", part) for part in gc.get_referents(value))


def _key_label(key: Any, number: int) -> str:
    return f"[{key!r}]" if type(key) in (str, int) else f"[key {number}]"


def _is_users_class(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    return kind.__module__ == "__main__" or bool(file and not is_library_file(file))


def _parts_of_a_node(node: Node) -> Iterator[tuple[str, Any]]:
    yield from (("", earlier) for earlier, _ in node.next_functions)
    for name in _saved_names(type(node)):
        saved = getattr(node, name)
        # `data` runs no unpacking hook, which under checkpointing would compute the tensor again.
        yield from (("", each.data) for each in (saved if type(saved) is tuple else [saved]))


@cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]

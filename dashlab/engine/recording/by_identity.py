"""A dictionary of objects that neither keeps them alive nor compares them."""

import weakref
from collections.abc import Iterator, MutableMapping
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class ByIdentity(MutableMapping[Key, Value]):
    """For modules, some of which have their own `==` and hash: comparing two metrics makes a third."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Key], Value]] = {}

    def __contains__(self, key: object) -> bool:
        return id(key) in self._entries

    def __getitem__(self, key: Key) -> Value:
        return self._entries[id(key)][1]

    def __setitem__(self, key: Key, value: Value) -> None:
        entries, number = self._entries, id(key)
        entries[number] = weakref.ref(key, lambda _: entries.pop(number, None)), value

    def __delitem__(self, key: Key) -> None:
        del self._entries[id(key)]

    def __iter__(self) -> Iterator[Key]:
        return (key for reference, _ in list(self._entries.values()) if (key := reference()) is not None)

    def __len__(self) -> int:
        return len(self._entries)

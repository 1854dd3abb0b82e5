"""Says which stream a thread is using. A backward node runs on the stream of its forward operator, as on a GPU."""

from bisect import bisect_right

import torch

DEFAULT_STREAM = 0
_LAST_SEQUENCE = 2**63  # autograd gives a number above this to nodes that have no forward operator


class CurrentStream:
    def __init__(self) -> None:
        self._outside_backward = self._of_latest_node = DEFAULT_STREAM
        self._in_node: tuple[int, int] | None = None  # a backward node's number, and the stream that it switched to
        # From each of autograd's numbers on, nodes were made on the matching stream.
        self._first_numbers, self._streams = [0], [DEFAULT_STREAM]

    def get(self) -> int:
        if (node := torch._C._current_autograd_node()) is None:
            return self._outside_backward
        number = node._sequence_nr()
        return self._in_node[1] if self._in_node and self._in_node[0] == number else self._of_node(number)

    def set(self, stream: int) -> None:
        if (node := torch._C._current_autograd_node()) is None:
            self._outside_backward = stream
        elif stream == self._of_node(node._sequence_nr()):
            self._in_node, stream = None, self._outside_backward
        else:
            self._in_node = node._sequence_nr(), stream
        next_number = torch.autograd._get_sequence_nr()
        if self._first_numbers[-1] == next_number:
            self._streams[-1] = stream
        elif self._streams[-1] != stream:
            self._first_numbers.append(next_number)
            self._streams.append(stream)

    def _of_node(self, number: int) -> int:
        # A node that accumulates a weight's gradient was made by the operator whose node has just run.
        if number < _LAST_SEQUENCE:
            self._of_latest_node = self._streams[bisect_right(self._first_numbers, number) - 1]
        return self._of_latest_node

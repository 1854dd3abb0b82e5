"""Recognises a script's own decoding loop, so that a whole answer is one step, as it is under `generate`."""

from collections.abc import Hashable

from dashlab.engine.scripts import calls

# Made-up tokens never end a text, so a loop that waits for its end must come to use up the steps.
MOST_TOKENS_IN_A_STEP = 1024


class DecodingLoop:
    def __init__(self) -> None:
        self._key: Hashable = None  # stands for the model that was called last, if it was given a batch of sequences
        self._rows = self._length = 0
        self._has_prompt = False
        self._tokens = 0

    def is_continued_by(self, key: Hashable, arguments: calls.Arguments, has_cache: bool) -> bool:
        """Whether the model is given one more token: alone, or after all those of its last call."""
        given = calls.main_input(arguments)
        if given is None or given.dim() < 2:
            self.end()
            return False
        rows, length = given.shape[:2]
        is_same_batch = key == self._key and rows <= self._rows  # a loop may drop the texts that have ended
        are_tokens = given.dim() == 2 and not given.is_floating_point()
        comes_alone = length == 1 and (has_cache or (are_tokens and self._has_prompt))
        is_appended = are_tokens and length == self._length + 1
        continues = is_same_batch and (comes_alone or is_appended)
        if continues:
            self._tokens += 1
        else:
            self._tokens, self._has_prompt = 0, length > 1
        self._key, self._rows, self._length = key, rows, length
        return continues and self._tokens <= MOST_TOKENS_IN_A_STEP

    def end(self) -> None:
        self._key = None

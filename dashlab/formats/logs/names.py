"""What a column's name says about its values."""

import re
import unicodedata
from enum import IntEnum


class NameFit(IntEnum):
    """How well a name suits the length of a request."""

    BOOKKEEPING = 0  # identifiers, times and files
    OTHER_QUANTITY = 1  # labels, prices and rates
    UNKNOWN = 2
    POSSIBLE = 3  # size, n
    RELATED = 4  # the length of the reply, or a count of characters
    LENGTH = 5
    REQUEST_LENGTH = 6
    UNPADDED_LENGTH = 7


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({words})\b")


_BOOKKEEPING = _any_word(
    r"\w*time(stamp)?(?! step)|date|ts|created|id|idx|index|uid|uuid|(request|user|session)id|unnamed"
    r"|^(row|no|key|utt|file)$|(file)?(name|path)$"
)
_OTHER_QUANTITY = _any_word(
    "label|class|category|speaker|score|rating|reward|loss|prob|price|cost|latency|elapsed|ttft|tpot|rate|ratio|per"
    "|speed|max|min|limit|batch|vocab|dim|channels?|offset|start|end|year|age|status|step|epoch|seed|fps|sr"
    "|(seq|sequence) (no|num|number)|(file|hidden|feature|feat) size"
)
_LENGTH = _any_word(
    r"\w*(len|lens|lengths?|tokens?|toks?|frames?|samples|time ?steps)|seq|sequence|isl|lange|laenge|longueur|longitud"
)
_DURATION = _any_word(r"\w*durations?|dur|secs?|seconds")
_REQUEST = _any_word(r"(context|prompt|input|source|src)\w*|ctx|isl|prefill|request")
_REPLY = _any_word(r"(output|completion|generated|response|target)\w*|tgt|out|gen|new|reply|answer|osl|decode|labels")
_PARTIAL = _any_word("cached|reasoning|pad|padded|padding|chars?|characters|words?")
_POSSIBLE = _any_word("size|shape|^n$|groe?sse|taille|tamano")
_TOKENS = _any_word(r"\w*(tokens?|toks?)|(input|token|prompt|src|source) ?ids|^ids$|mask")
_COUNTED = _any_word(r"\w*(tokens?|toks?|frames?|samples)|chars?|words?|pixels|width|height|count|bytes|n")
_MASK = _any_word("attention mask")
_TALLY = re.compile(r"counts?|freq(uency)?|occurrences|requests")
_TIME_UNITS = {
    "milliseconds": _any_word("ms|msecs?|millis|milliseconds"),
    "minutes": _any_word("mins|minutes|duration min"),
    "hours": _any_word("hrs|hours"),
    "seconds": _any_word("(?<= )s$|secs?|seconds"),
}
SIDES = (_any_word(r"\w*height|h"), _any_word(r"(?!band)\w*width|w"))


def words_of(name: str) -> str:
    """`ContextTokens` and `context_tokens` both give `context tokens`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    unaccented = "".join(char for char in unicodedata.normalize("NFD", spaced) if not unicodedata.combining(char))
    return " ".join(re.findall(r"[^\W\d_]+", unaccented))


def fit_of_numbers(name: str) -> NameFit:
    words = words_of(name)
    if _BOOKKEEPING.search(words):
        return NameFit.BOOKKEEPING
    if _OTHER_QUANTITY.search(words.replace("duration min", "duration")) or re.search(r"\b(ids|mask)\b", words):
        return NameFit.OTHER_QUANTITY
    if _PARTIAL.search(words):
        return NameFit.RELATED
    if _LENGTH.search(words) or _DURATION.search(words):
        if _REPLY.search(words):
            return NameFit.RELATED
        is_latency = "request" in words and _DURATION.search(words)
        return NameFit.REQUEST_LENGTH if _REQUEST.search(words) and not is_latency else NameFit.LENGTH
    if _REQUEST.fullmatch(words.removesuffix(" size")) and words != "request":
        return NameFit.LENGTH
    return NameFit.POSSIBLE if _POSSIBLE.search(words) else NameFit.UNKNOWN


def fit_of_lists(name: str) -> NameFit:
    """A list of lengths or of durations is not itself as long as a request."""
    words = words_of(name)
    if _REPLY.search(words):
        return NameFit.RELATED
    if _DURATION.search(words) or re.search(r"\b(\w*(lens?|lengths?)|sizes)\b", words):
        return NameFit.OTHER_QUANTITY
    if _MASK.search(words) or "type ids" in words:
        return NameFit.RELATED
    if _REQUEST.search(words):
        return NameFit.REQUEST_LENGTH
    return NameFit.LENGTH if _TOKENS.search(words) or _LENGTH.search(words) else NameFit.POSSIBLE


def means_tokens(name: str) -> bool:
    return bool(_TOKENS.search(words_of(name)))


def means_mask(name: str) -> bool:
    return bool(_MASK.search(words_of(name)))


def means_reply(name: str) -> bool:
    return bool(_REPLY.search(words_of(name)))


def means_tally(name: str) -> bool:
    return bool(_TALLY.fullmatch(words_of(name)))


def means_count(name: str) -> bool:
    """Whether it counts things that have no fractions."""
    return bool(_COUNTED.search(words_of(name)))


def means_duration(name: str) -> bool:
    return not means_count(name) and bool(_DURATION.search(words_of(name)) or time_unit(name))


def time_unit(name: str) -> str:
    """Empty unless the name states one."""
    return next((unit for unit, pattern in _TIME_UNITS.items() if pattern.search(words_of(name))), "")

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
    "|queue|speed|max|min|limit|batch|vocab|dim|channels?|offset|start|end|year|age|status|step|epoch|seed|fps|sr"
    "|(seq|sequence) (no|num|number)|(file|hidden|feature|feat) size"
)
_LENGTH = _any_word(
    r"\w*(len|lens|lengths?|tokens?|toks?|frames?|samples|time ?steps)|seq|sequence|isl|lange|laenge|longueur|longitud"
)
_DURATION = _any_word(r"\w*durations?|dur|secs?|seconds")
_WORK = _any_word(  # beside a word for time, each of these makes it the time that a request took
    r"req|request|response|http|server|total|eval|load|inference|infer|process\w*|prefill|decod\w+|encod\w+|forward"
    r"|generation|compute|exec\w*|run|wall|wait|gpu|cpu|e e|call|job|task|transcription"
)
_BARE_DURATION = re.compile(r"(duration|dur|secs?|seconds)( in)?( \w{1,2}| \w*sec\w*| millis)?")
_OF_SERVERS = _any_word("status|method|endpoint|route|http|latency|ttft")
_OF_MEDIA = _any_word(r"audio\w*|wav|clip|video|utt\w*|speaker|recording")
_REQUEST = _any_word(r"(context|prompt|input|source|src)\w*|ctx|isl|prefill|request")
_REPLY = _any_word(r"(output|completion|generated|response|target)\w*|tgt|out|gen|new|reply|answer|osl|decode|labels")
_PARTIAL = _any_word("cached?|reasoning|pad|padded|padding|chars?|characters|words?")
_POSSIBLE = _any_word("size|shape|^n$|groe?sse|taille|tamano")
_REQUEST_COUNT = re.compile(r"(prompt|input)( eval)? count|n (prompt|input)")
_TOKENS = _any_word(r"\w*(tokens?|toks?)|(input|token|prompt|src|source) ?ids|^ids$|mask")
_COUNTED = _any_word(r"\w*(tokens?|toks?|frames?|samples)|chars?|words?|pixels|width|height|count|bytes|n(?! sec)")
_MASK = _any_word("attention mask")
_TALLY = re.compile(r"counts?|freq(uency)?|occurrences|requests")
_TIME_UNITS = {
    "microseconds": _any_word("(duration|dur) us|usecs?|micros|microseconds"),
    "milliseconds": _any_word("(?<= )ms|^ms$|msecs?|millis|milliseconds"),
    "minutes": _any_word("mins|minutes|duration min"),
    "hours": _any_word("hrs|hours"),
    "seconds": _any_word("(?<= )(?<!seq len )s$|secs?|seconds"),
}
SPAN = (_any_word("start|begin|onset"), _any_word("end|stop|offset"))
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
    if means_duration(name) and _WORK.search(words) and not _names_an_input(words):
        return NameFit.OTHER_QUANTITY
    if _PARTIAL.search(words):
        return NameFit.RELATED
    if _LENGTH.search(words) or _DURATION.search(words) or _REQUEST_COUNT.fullmatch(words):
        if _REPLY.search(words):
            return NameFit.RELATED
        return NameFit.REQUEST_LENGTH if _REQUEST.search(words) else NameFit.LENGTH
    if _REQUEST.fullmatch(words.removesuffix(" size").removesuffix(" shape")) and words != "request":
        return NameFit.LENGTH
    return NameFit.POSSIBLE if _POSSIBLE.search(words) else NameFit.UNKNOWN


def _names_an_input(words: str) -> bool:
    """As `request_audio_seconds` does, and `audio_processing_seconds` does not."""
    media, work = _OF_MEDIA.search(words), _WORK.search(words)
    return bool(_LENGTH.search(words) or (media and work and work.start() < media.start()))


def is_server_log(names: list[str]) -> bool:
    """Whether its columns are those of requests that were served, and none is about audio or video."""
    words = list(map(words_of, names))
    return any(map(_OF_SERVERS.search, words)) and not any(map(_OF_MEDIA.search, words))


def is_bare_duration(name: str) -> bool:
    """Whether it does not say what lasted so long."""
    return bool(_BARE_DURATION.fullmatch(words_of(name)))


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


def meaning_of_file(stem: str) -> str:
    """What its name says of its only column, as utt2dur and speech_shape do. A time such as 10h is the whole log's."""
    words = words_of(stem)
    if means_duration(stem) and _DURATION.search(words) and not re.search(r"\d[ _-]?sec", stem, re.IGNORECASE):
        return "duration ms" if time_unit(stem) == "milliseconds" else "duration"
    return "shape" if words.endswith(" shape") else ""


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
    """Empty unless the name states one. In `frames_10ms`, what is counted is not time."""
    if means_count(name):
        return ""
    return next((unit for unit, pattern in _TIME_UNITS.items() if pattern.search(words_of(name))), "")

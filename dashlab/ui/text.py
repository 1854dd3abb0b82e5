"""Terms that explain themselves, and text from users' files made safe for Markdown."""

import re

from dashlab.records.errors import DashlabError
from dashlab.records.messages import Message, Text
from dashlab.tables.terms import TERMS

# Streamlit turns these into links, icons and arrows even when they are escaped, but not inside a code span.
_SPECIAL_EVEN_IF_ESCAPED = re.compile(r"://|www\.|@|:[\w+/-]+[:\[]|->|<-|--|[<>~]=", re.IGNORECASE)
# Between letters, these four mean nothing to Markdown. A screen reader would read out a label's backslashes.
_MARK = re.compile(r"(?!(?<=[^\W_])[_.,-][^\W_])[!-/:-@\[-`{-~]")
_LONGEST_HEADING = 165  # characters
_SENTENCE_END = re.compile(r"(?<=[.?]) ")
_CLAUSE_END = re.compile(r"[:;](?= )")
_PRINTED_FLAG = re.compile(r" \((without )?--[a-z][^()]*\)")


def escape(text: str) -> str:
    def word(match: re.Match[str]) -> str:
        if _SPECIAL_EVEN_IF_ESCAPED.search(match[0]):
            fence = "`" * (match[0].count("`") + 1)
            return f"{fence} {match[0]} {fence}"
        return _MARK.sub(r"\\\g<0>", match[0])

    return re.sub(r"\S+", word, " ".join(text.split()))


def for_page(message: Text | DashlabError) -> str:
    """Escaped, and without the command line's flags."""
    return escape(message if isinstance(message, str) else Message(message.parts).without_flags)


def stored_for_page(sentence: str) -> str:
    """As `for_page`, for a sentence of dashlab's that is kept as plain text, as a saved run's warnings are."""
    return escape(_PRINTED_FLAG.sub("", sentence))


def explain(*terms: str) -> str:
    return "\n\n".join(f"**{term.capitalize()}.** {TERMS[term]}" for term in terms)


def sentences_of(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def not_said_in(earlier: str, text: str) -> str:
    """Without the sentences that the page has already shown."""
    return " ".join(sentence for sentence in sentences_of(text) if sentence not in earlier)


def headline_markdown(text: str) -> str:
    """As many of its sentences as fit two lines of a 1280 pixel window are the heading, and the rest follows it."""
    heading, *rest = sentences_of(text)
    while rest and len(f"{heading} {rest[0]}") <= _LONGEST_HEADING:
        heading += f" {rest.pop(0)}"
    if len(heading) > _LONGEST_HEADING and (breaks := list(_CLAUSE_END.finditer(heading, 0, _LONGEST_HEADING))):
        heading, rest = heading[: breaks[-1].end()], [heading[breaks[-1].end() :], *rest]
    return f"#### {escape(heading)}\n{escape(' '.join(rest))}".rstrip()

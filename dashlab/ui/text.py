"""Terms that explain themselves, and text from users' files made safe for Markdown."""

import re

from dashlab.records.errors import DashlabError
from dashlab.records.messages import Message, Text
from dashlab.tables.terms import TERMS

# Streamlit turns these into links, icons and arrows even when they are escaped, but not inside a code span.
_SPECIAL_EVEN_IF_ESCAPED = re.compile(r"://|www\.|@|:[\w+/-]+[:\[]|->|<-|--|[<>~]=", re.IGNORECASE)
_PRINTED_FLAG = re.compile(r" \((without )?--[a-z][^()]*\)")


def escape(text: str) -> str:
    def word(match: re.Match[str]) -> str:
        if _SPECIAL_EVEN_IF_ESCAPED.search(match[0]):
            fence = "`" * (match[0].count("`") + 1)
            return f"{fence} {match[0]} {fence}"
        return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", match[0])

    return re.sub(r"\S+", word, " ".join(text.split()))


def for_page(message: Text | DashlabError) -> str:
    """Escaped, and without the command line's flags."""
    return escape(message if isinstance(message, str) else Message(message.parts).without_flags)


def stored_for_page(sentence: str) -> str:
    """As `for_page`, for a sentence of dashlab's that is kept as plain text, as a saved run's warnings are."""
    return escape(_PRINTED_FLAG.sub("", sentence))


def explain(*terms: str) -> str:
    return "\n\n".join(f"**{term.capitalize()}.** {TERMS[term]}" for term in terms)

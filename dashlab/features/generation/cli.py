"""The command that compares KV caches. Its docstring is its help."""

import shlex
from argparse import ArgumentParser, Namespace

from dashlab.allocators.replay import check_choice
from dashlab.cli import flags
from dashlab.cli.output import print_result, table_lines
from dashlab.cli.waiting import finish
from dashlab.features.generation.analysis import sentences
from dashlab.features.generation.analysis.jobs import generating
from dashlab.features.generation.records import USUAL_BLOCK_TOKENS, CompareCaches, CountRequests
from dashlab.records.messages import plain

_PROVENANCE = {"requests": "predicted", "placement": "replayed", "paged": "computed"}


def caches(arguments: Namespace) -> None:
    """Compare a growing, a static and a paged KV cache, and count the requests that fit at once, by prediction.

    The paged cache is computed for every row of a log, and no server is run. What a token takes is read
    from the cache's tensors while the model is traced. The pool is the card less the weights and the
    working memory of the longest prompt. Each request counts at its full length, and shares no prefix.
    Most servers also keep a share of the card back, which --memory-fraction can stand for.
    """
    arguments.predict = arguments.generate = True
    given, use_cache = flags.model_spec(arguments, predicts_whole_logs=True), not arguments.no_cache
    run = generating(given, flags.allocator_choice(arguments, given.placed_under))
    check_choice(run.placed_under)
    found = finish(CompareCaches(run), use_cache)
    decision = sentences.decision(found)
    if not arguments.json:  # as the count takes longer
        print(plain(f"{found.model}: {', '.join(found.traits)}\n{decision}"), flush=True)
    at_once = finish(CountRequests(run, arguments.block_tokens), use_cache)
    table = table_lines(sentences.TITLES, sentences.rows(found, at_once), figures=True)
    lines = ["", *(f"  {line}" for line in table), ""]
    lines += filter(None, [sentences.retries_sentence(found), sentences.at_once_sentence(at_once)])
    lines += [sentences.paged_sentence(at_once), *(f"Assumed: {sentence}" for sentence in at_once.assumptions), ""]
    lines += [f"To run {each.name}: {shlex.join(each.flags)}" for each in found.caches]
    card = f" for {found.target}" if found.target else ""
    lines.append(f"Requests predicted{card}, without the CUDA context. Placement replayed: {run.placed_under}.")
    result = {"decision": decision, **vars(found), "requests_at_once": at_once, "provenance": _PROVENANCE}
    print_result(result, lines, arguments.json)


def _add_block_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--block-tokens",
        type=flags.positive,
        default=USUAL_BLOCK_TOKENS,
        metavar="N",
        help=f"the tokens in a block of the paged cache (default: {USUAL_BLOCK_TOKENS})",
    )


COMMANDS = [flags.Command(caches, [flags.add_model, flags.add_replay, _add_block_flag, flags.add_common])]

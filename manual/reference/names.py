"""The environment variables, and the names of cards, models, lessons, routes and links' parameters."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from dashlab.features.lessons.content.topics import LESSONS
from dashlab.records import limits
from dashlab.records.cards import CARDS
from dashlab.ui.links import query
from dashlab.ui.links.example import SCRIPT_PARAMETERS
from dashlab.workloads import SUGGESTED_SHAPES
from dashlab.workloads.well_known import KNOWN_MODELS
from manual import ROOT
from manual.reference.reading import as_code, comment_above, pinned, table

_OTHER_VARIABLES = {
    "DASHLAB_CACHE_DIR": (
        "the user's cache folder",
        "Where results are cached. It can be deleted at any time. If it is read-only or full, new results last until "
        "dashlab ends. The compiled allocators stay in `dashlab-replay`, in the user's cache folder.",
    ),
    "DASHLAB_JOIN_CODE": ("none", "Makes a server [shared](sharing.md), and sets its code."),
}


def blocks() -> Iterator[str]:
    yield "## Environment variables"
    yield table(["Variable", "Default", "Meaning"], _variables())
    yield "## Cards"
    yield (
        "A card's capacity is the total that its driver reports, less about half a GiB for the CUDA context. "
        "An estimated total is that of similar cards."
    )
    yield table(["Name", "Capacity (GiB)", "Total (GiB)", "Compute capability", "Device"], _cards())
    yield "## Models"
    yield "These Hugging Face models need no network and no login. A file or folder of the same name comes first."
    yield table(["Name", "Also"], [(f"`{name}`", as_code(model.hub_names)) for name, model in KNOWN_MODELS.items()])
    yield "These workloads are built in."
    yield table(["Name", "What it is", "Dimensions", "Options"], _workloads())
    yield "## Lessons"
    yield "`/lessons?lesson=NAME` opens one."
    yield table(["Name", "Title", "Claim"], [(f"`{each.slug}`", each.title, each.claim) for each in LESSONS])
    yield "## Routes"
    yield "The parameter `view` chooses a tab, as in `/blocks?view=Whole+run`."
    yield table(["Route", "Answers", "Tabs"], _routes())
    yield "## Links"
    yield (
        "Each parameter means what the flag of its name means, but `model` takes only a built-in workload, and the "
        f"order is `rising` by default. A link takes sizes of up to {query.LARGEST_SIZE:,}, options of up to "
        f"{query.LARGEST_OPTION:,} and values of up to {query.LONGEST_VALUE:,} characters. `script=example` stands in "
        f"place of `model`, and takes {as_code(SCRIPT_PARAMETERS[1:])}. A page's own controls add further parameters, "
        "whose names may change."
    )
    yield (
        "If a link gives any shape, the other dimensions keep the model's defaults. A value that cannot be used is "
        "left out, with a notice. A link does not hold your own files, shapes from a log, a pinned run, or the moment "
        f"and block that are selected. For your own files the address has only `{query.OWN_VIEW}=NAME`, under which "
        "the server remembers the view for your browser."
    )
    yield table(["Parameter", "Example"], [[f"`{part}`" for part in line.split("=", 1)] for line in pinned("links")])


def _variables() -> Iterator[tuple[str, str, str]]:
    for name, limit in vars(limits).items():
        if isinstance(limit, limits.Limit):
            default = "half of the machine's" if limit is limits.JOB_MEMORY_BYTES else limit.show(limit.default)
            yield f"`{limit.variable}`", default, comment_above(limits, name)
    yield from ((f"`{name}`", *texts) for name, texts in _OTHER_VARIABLES.items())


def _cards() -> Iterator[list[object]]:
    lines = (ROOT / "dashlab" / "records" / "cards.py").read_text().splitlines()
    estimated = {line.split('"')[1] for line in lines if line.endswith("# estimated")}
    for name, card in CARDS.items():
        total = f"{card.total_gib}, estimated" if name in estimated else card.total_gib
        yield [f"`{name}`", card.usable_gib, total, ".".join(map(str, card.capability)), card.device_name]


def _first_line(path: str) -> str:
    """Of a file's docstring. The file is not run."""
    return (ast.get_docstring(ast.parse((ROOT / path).read_text())) or "").partition("\n")[0]


def _workloads() -> Iterator[list[str]]:
    for name in SUGGESTED_SHAPES:
        words = [line.split()[2] for line in pinned("names") if line.startswith(f"workload {name} ")]
        dimensions = [word.removeprefix("shape.") for word in words if word.startswith("shape.")]
        choices: defaultdict[str, list[str]] = defaultdict(list)
        for word in words:
            if word.startswith("option."):
                option, _, choice = word.removeprefix("option.").partition("=")
                choices[option] += [choice] if choice else []
        options = [f"{option}={'|'.join(values)}" if values else option for option, values in choices.items()]
        yield [f"`{name}`", _first_line(f"dashlab/workloads/{name}.py"), as_code(dimensions), as_code(options)]


def _routes() -> Iterator[list[str]]:
    lines = pinned("routes")
    for route in (line for line in lines if "?" not in line):
        tabs = [line.partition("=")[2] for line in lines if line.startswith(f"{route}?")]
        page = route.removeprefix("/").replace("-", "_") or "overview"
        yield [f"`{route}`", _first_line(f"pages/{page}.py"), "; ".join(tabs)]

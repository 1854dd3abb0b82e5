"""Finds the out-of-memory messages in a log of any length, holding only a little of it at a time.

Terminals wrap lines anywhere, even inside a number, so a message is given as packed text: in lower case, and without
colours, the prefixes of its lines, or white space.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

CHUNK_BYTES = 2**16
GZIP_SIGNATURE = b"\x1f\x8b"
RECORDING_SIGNATURES = (b"PK\x03\x04", b"\x80", b"(dp0", b"(lp0", b"}q\0", b"]q\0")  # a zip, or any pickle

# Every message is ASCII, so dropping the other bytes reads it in any code page, in UTF-16 or 32, and in a mixture.
# In UTF-16, a percent sign is what remains of a box's border.
_DROPPED = bytes(set(range(256)) - set(range(32, 127)) - set(b"\t\n\r\x1b")) + b"%"
_NOT_PACKED = str.maketrans("", "", ' \t\n|*`"\\')
_LINE_BREAK = re.compile(r"\r|\\\\{0,7}[nr]")
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|#033|\^\[)\[[0-9;]*[A-Za-z]|\[[0-9;]+m")
_SOURCE_COLUMN = re.compile(r" [\w-]{1,40}\.py:\d{1,5} *$", re.MULTILINE)  # which Rich puts beside a wrapped message
_PREFIX = re.compile(
    r"\n((?:[ \t>#]|\[[^\]\n]{1,60}\]:?|\([^)\n]{0,40}pid=[^)\n]{1,40}\)|[\w.-]{1,40} +\| |\d{1,4}: |E {3}"
    r"|(?:\d{4}-\d\d-\d\d[T ]|\d\d-\d\d )?\d\d:\d\d:\d\d[.,\d]*Z?(?: \| )?|(?:ERROR|WARNING|INFO|CRITICAL)\b:?)++)"
)
# How torchrun, mpirun, Ray, vLLM, Docker Compose and srun say which process wrote a line.
_PROCESS = re.compile(r"\[(?:rank|default) ?\d+\]|\[\d+,\d+\]|pid=\d+|^[\w.-]+[_-]\d+(?= +\|)|^ *\d+: ")

SETTING_ON = "expandable_segments:(?:true(?!toavoid)|memorymappingfailed)"
SETTING_UNSUPPORTED = "expandable_segmentsnotsupported"
HOST_KILLED = (
    r"outofmemory:kill(?:ed)?process|detected\d{1,4}oom[_-]kill|reason:oomkilled|iskilledbysignal:killed"
    "|killedduetothenoderunninglowonmemory"
)
HOST_REFUSED = (
    r"defaultcpuallocator:|torch:notenoughmemory|memoryerror:unabletoallocate|std::bad_alloc"
    r"|\[errno12\]cannotallocatememory|thepagingfileistoosmall|:cannotallocatememory\(12\)"
)
TOO_LARGE = r"invalidbuffersize:|cannotallocatememoryblockwithsizelargerthan"
WARNING = r"memoryallocationfailedwithoom|preemptivelyrejectingallocation"
SUMMARY = r"pytorch(?:cuda|npu)memorysummary"
_OPENING = (
    r"(?:cuda|hip|xpu|npu|mlu|musa|mpsbackend)outofmemory|allocationondevice"
    r"|(?:cuda|hip)(?:error|driver|runtime|failure|\])[a-z\d():']{0,14}outofmemory|cuda_error_out_of_memory"
    r"|(?:cublas|cudnn|hipblas)_status_alloc_failed|(?:ur|ze)_result_error_out_of_device_memory"
    f"|{HOST_KILLED}|{HOST_REFUSED}|{TOO_LARGE}|{WARNING}|{SUMMARY}|{SETTING_ON}|{SETTING_UNSUPPORTED}"
)
# The parts of a message, in order. Any part starts one, since a paste may lack the parts before it.
_PARTS = [
    _OPENING,
    r"mpsallocated:|triedtoallocate(?=[\d.]{1,20}[kmg]ib[.(]+[gn]pu)",
    r"gpu\d{0,3}hasatotalcapaci?ty|gpu\d{1,3};(?=[\d.]{1,20}[kmg]ibtotal)|npu\d{1,3};(?=[\d.]{1,20}[kmg]ibtotal)",
    r"oftheallocatedmemory(?=\d)|totfreed",
    r"trysetting\w{1,30}=expandable_segments:true",  # which torch suggests whether it is on or not
]
_PART_PATTERNS = [re.compile(part) for part in _PARTS]
_ANY_PART = re.compile("|".join(_PARTS))
_FRAME = re.compile(r"\.py(?:,line|:)\d")
_LONGEST_PART = 80
_LONGEST_TRACEBACK = 6000
_LONGEST_MESSAGE = 8000
_MOST_PROCESSES = 1024
_SAMPLE_BYTES = 2**20


@dataclass
class Passage:
    """A message and whatever its process wrote next."""

    number: int  # in the order in which they start
    text: str = ""
    traceback: str = ""  # the end of the one that this message ends, if there is one


@dataclass
class _ProcessOutput:
    numbers: Iterator[int]
    unsearched: str = ""
    recent: str = ""  # the end of what was written since the last part of a message
    passage: Passage | None = None
    part: int = 0  # the last one seen in the passage

    def add(self, packed: str) -> Iterator[Passage]:
        """Yields the passages that this text completes."""
        text, done = self.unsearched + packed, 0
        for match in _ANY_PART.finditer(text):
            yield from self._extend(text[done : match.start()])
            part = next(i for i, pattern in enumerate(_PART_PATTERNS) if pattern.match(text, match.start()))
            if self.passage and part <= self.part:
                yield self.passage
                self.passage = None
            self.passage = self.passage or Passage(next(self.numbers), traceback=_traceback_ending(self.recent))
            self.passage.text += match[0]
            self.part, self.recent, done = part, "", match.end()
        searched = max(done, len(text) - _LONGEST_PART)
        yield from self._extend(text[done:searched])
        self.unsearched = text[searched:]

    def finish(self) -> Iterator[Passage]:
        if self.passage:
            yield replace(self.passage, text=self.passage.text + self.unsearched)

    def _extend(self, text: str) -> Iterator[Passage]:
        self.recent = (self.recent + text)[-_LONGEST_TRACEBACK:]
        if self.passage:
            self.passage.text += text
            if len(self.passage.text) >= _LONGEST_MESSAGE:
                yield replace(self.passage, text=self.passage.text[:_LONGEST_MESSAGE])
                self.passage = None


def _traceback_ending(text: str) -> str:
    """A traceback ends with the error's class. A message that the program caught and printed has no class before it."""
    if not text.endswith("error:"):
        return ""
    traceback = text.rpartition("traceback(mostrecentcalllast)")[2]
    return traceback if _FRAME.search(traceback) else ""


def passages(chunks: Iterable[bytes]) -> Iterator[Passage]:
    """Each process's lines are read apart, so that one rank's figures never complete another's message."""
    outputs: dict[str, _ProcessOutput] = {}
    numbers = itertools.count()
    for process, packed in _packed_by_process(chunks):
        output = outputs.pop(process, None) or _ProcessOutput(numbers)
        outputs[process] = output  # last, so that the first is the one that has been silent longest
        yield from output.add(packed)
        if len(outputs) > _MOST_PROCESSES:
            yield from outputs.pop(next(iter(outputs))).finish()
    for output in outputs.values():
        yield from output.finish()


def is_oom_log(path: Path) -> bool:
    """Looks at the file's two ends only."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(len(start), path.stat().st_size - _SAMPLE_BYTES))
        end = file.read()
    if start.startswith((GZIP_SIGNATURE, *RECORDING_SIGNATURES)):
        return False
    return any(not is_about_the_setting(passage.text) for passage in passages([start, end]))


def is_about_the_setting(text: str) -> bool:
    return text.startswith(("expandable_segments", "trysetting"))


def _packed_by_process(chunks: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    """A line that names no process continues the line before it."""
    process = ""
    for block in _blocks(chunks):
        text = _SOURCE_COLUMN.sub("", _LINE_BREAK.sub("\n", _COLOUR.sub("", block)))
        lines, *prefixed = _PREFIX.split(text)
        run = [lines]
        for prefix, lines in zip(prefixed[::2], prefixed[1::2], strict=True):
            named = "".join(_PROCESS.findall(prefix)) or process
            if named != process:
                yield process, "".join(run).translate(_NOT_PACKED).lower()
                process, run = named, []
            run.append(lines)
        yield process, "".join(run).translate(_NOT_PACKED).lower()


def _blocks(chunks: Iterable[bytes]) -> Iterator[str]:
    """Cuts before a line break, or else a space, so that no prefix or colour is split."""
    rest = "\n"
    for chunk in chunks:
        text = rest + chunk.translate(None, _DROPPED).decode()
        cut = max(text.rfind("\n"), text.rfind("\r"), 0)
        if len(text) - cut > CHUNK_BYTES:
            cut = max(text.rfind(" "), len(text) - CHUNK_BYTES)
        yield text[:cut]
        rest = text[cut:]
    yield rest

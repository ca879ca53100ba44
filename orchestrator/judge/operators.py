"""Which operator grew between two sides' profiles, and the sentence that says so."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median, stdev

from orchestrator.model.metrics import MEAN
from orchestrator.model.units import format_metric
from orchestrator.model.verdicts import Comparison, OperatorChange
from orchestrator_backends.protocol import OperatorProfile

# The profiles of one pair of processes: the base's and the head's, of bursts that ran in turns.
Bursts = Sequence[tuple[OperatorProfile, OperatorProfile]]

# By kind of profile: what the time that none of its entries holds is called, and what that is.
_OUTSIDE = {
    "operator": ("(outside operators)", "Python, or code that is no torch operator,"),
    "kernel": ("(between kernels)", "the gaps between kernels"),
    "engine": ("(idle)", "time in which no engine works"),
}
_ALPHA, _FEWEST_PAIRS = 0.001, 3
# A host's speed may double. An entry that gains more than this many times its time needs no t-test.
_PLAIN_GROWTH = 2
# Where an operator's data happen to lie moves its time by this share, alike in every fork.
_LEAST_NOISE = 0.01
# One profile a side cannot show its noise. It is taken to be this share of an operator's time,
# or a multiple of the share by which the others moved, if there are enough of them.
_ASSUMED_NOISE = {"operator": 0.25, "kernel": 0.05, "engine": 0.05}
_TIMES_THE_OTHERS, _FEWEST_OTHERS = 3, 8
# Of the time added, what an entry must take to be named, and all that grew to explain it.
_NAMED_SHARE, _EXPLAINED_SHARE = 0.2, 0.5
# With no verdict to go by, less than this share of the whole is no growth.
_LEAST_SHARE = 0.005
# Python and the profiler spend about as long on a small operator as it takes itself.
_DISPATCH = 2
# A measured growth agrees with what the counts predict if it is within this many standard errors.
_AGREEING = 4
_ALL = 0.995
_MOST_LISTED, _MOST_NODES = 30, 3
_NAME_CHARS, _SECOND_NAME_CHARS = 70, 40
_CPP_CLUTTER = re.compile(r"^void |at::native::|at::cuda::|\(anonymous namespace\)::")


@dataclass
class Growth:
    sentence: str
    # The largest growth first.
    operators: list[OperatorChange] = field(default_factory=list)
    # The entry that the sentence blames.
    named: str | None = None
    # More pairs would not say more.
    is_settled: bool = True


@dataclass
class _Entry:
    name: str
    base: float
    head: float
    # Its growth in each pair of processes.
    growths: list[float]
    counts: tuple[float, float] = (0, 0)
    is_new: bool = False
    # It changed by more than noise would.
    is_real: bool = False

    @property
    def growth(self) -> float:
        return self.head - self.base


def compare_operators(pairs: Sequence[Bursts], row: Comparison | None = None) -> Growth:
    """`row` is the verdict to explain. Without one, `pairs` is one profile a side."""
    base, head = pairs[0][0]
    if base.kind == "graph":
        return Growth(_graph_change(base.counts, head.counts))
    operators, outside, total = _entries(pairs, row)
    noise = _LEAST_NOISE if row else _assumed_noise(operators, base.kind)
    for entry in (*operators, outside, total):
        exceeds_floor = abs(entry.growth) > noise * entry.base
        entry.is_real = exceeds_floor and (not row or entry.is_new or _recurs(entry))
    added = (row.head or 0) - (row.base or 0) if row else total.growth
    if base.unprofiled_us and total.is_real:
        _take_off(total.growth - added, [*operators, outside])
    if row:
        for entry in operators:
            _price_further_calls(entry, added)
        operators = _largest_growth_first(operators)
    least = max(_NAMED_SHARE * added, 0 if row else _LEAST_SHARE * total.base)

    grown = [entry for entry in operators if entry.is_real and entry.growth > 0]
    named = [entry for entry in grown if entry.growth >= least]
    explained = sum(entry.growth for entry in grown)
    if outside.is_real and outside.growth >= least:
        if outside.growth > _DISPATCH * explained:
            named.insert(0, outside)
            operators = _largest_growth_first([outside, *operators])
        elif named:
            named.insert(1, outside)
        explained += outside.growth
    moved = sorted(operators, key=lambda entry: -abs(entry.growth))[:_MOST_LISTED]
    listed = [OperatorChange(e.name, e.base, e.head) for e in _largest_growth_first(moved)]
    is_explained = explained >= _EXPLAINED_SHARE * added
    is_settled = is_explained and all(e.is_real for e in operators if e.growth >= least)
    if not named or added <= 0:
        sentence = _no_one_entry(base.kind, total, added, is_explained, has_verdict=bool(row))
        return Growth(sentence, listed, None, is_settled)
    shrunk = [entry for entry in operators if entry.is_real and -entry.growth >= least]
    sentence = _sentence(base.kind, named, shrunk[-1] if shrunk else None, added)
    return Growth(sentence, listed, named[0].name, is_settled)


def _entries(
    pairs: Sequence[Bursts], row: Comparison | None
) -> tuple[list[_Entry], _Entry, _Entry]:
    """The operators, the time outside them, and the whole call."""
    centre = fmean if row and row.metric == MEAN else median

    def scaled(bursts: Bursts, read: Callable[[OperatorProfile], float]) -> tuple[float, float]:
        """The base's time and its growth, at the speed that the host had for the verdict."""
        before, growths = [], []
        for base, head in bursts:
            before.append(read(base))
            growths.append(read(head) - read(base))
        on_base, on_head = (
            centre([profile.unprofiled_us for profile in side])
            for side in zip(*bursts, strict=True)
        )
        if not (row and row.base and row.head and on_base and on_head):
            return centre(before), centre(growths)
        # The growth is the head's own. A much shorter base says little of the speed that it met.
        return centre(before) * row.base / on_base, centre(growths) * row.head / on_head

    def entry(name: str, read: Callable[[OperatorProfile], float]) -> _Entry:
        before, growths = zip(*(scaled(bursts, read) for bursts in pairs), strict=True)
        # A stall of the code's own is in every pair. One of the machine's lands on any operator.
        head = max(median(before) + median(growths), 0.0)
        return _Entry(name, round(median(before), 3), round(head, 3), list(growths))

    bases, heads = zip(*(burst for bursts in pairs for burst in bursts), strict=True)

    def operator(name: str) -> _Entry:
        found = entry(name, lambda profile: profile.times_us.get(name, 0.0))
        before, after = (median(p.counts.get(name, 0) for p in side) for side in (bases, heads))
        found.counts = before, after
        found.is_new = all(name not in profile.times_us for profile in bases)
        return found

    profiles = (*bases, *heads)
    names = list(dict.fromkeys(name for profile in profiles for name in profile.times_us))
    if bases[0].kind == "engine":  # one that a profile lacks took an unknown time, not none
        names = [name for name in names if all(name in profile.times_us for profile in profiles)]
    return (
        _largest_growth_first([operator(name) for name in names]),
        entry(_OUTSIDE[bases[0].kind][0], lambda profile: profile.outside_us),
        entry("", lambda profile: profile.total_us),
    )


def _take_off(excess: float, entries: list[_Entry]) -> None:
    """What the host's profiler, or a busy core, put on top of the time that was added."""
    grown = [entry for entry in entries if entry.growth > 0]
    if excess > 0 and grown:
        share = min(excess / sum(entry.growth for entry in grown), 1.0)
        for entry in grown:
            entry.head = round(entry.head - share * entry.growth, 3)


def _price_further_calls(entry: _Entry, added: float) -> None:
    """Counts have no noise. 204 calls for 200 are 2% more, unless the times say otherwise."""
    before, after = entry.counts
    if entry.is_real or not after > before > 0 or len(entry.growths) < _FEWEST_PAIRS:
        return
    growth = entry.base * (after / before - 1)
    error = stdev(entry.growths) / math.sqrt(len(entry.growths))
    if growth <= _DISPATCH * added and abs(fmean(entry.growths) - growth) <= _AGREEING * error:
        entry.head, entry.is_real = round(entry.base + min(growth, added), 3), True


def _largest_growth_first(entries: list[_Entry]) -> list[_Entry]:
    return sorted(entries, key=lambda entry: -entry.growth)


def _recurs(entry: _Entry) -> bool:
    """Whether pair after pair shows its change."""
    from scipy.special import stdtrit

    growths = entry.growths
    if len(growths) < _FEWEST_PAIRS:
        return False
    if min(growths) > _PLAIN_GROWTH * entry.base:
        return True
    error = stdev(growths) / math.sqrt(len(growths))
    return abs(fmean(growths)) > -float(stdtrit(len(growths) - 1, _ALPHA)) * error


def _assumed_noise(operators: list[_Entry], kind: str) -> float:
    shares = [abs(entry.growth) / entry.base for entry in operators if entry.base and entry.head]
    seen = _TIMES_THE_OTHERS * median(shares) if len(shares) > _FEWEST_OTHERS else 0.0
    return max(_ASSUMED_NOISE[kind], seen)


def _sentence(kind: str, named: list[_Entry], shrunk: _Entry | None, added: float) -> str:
    first, whole = named[0], f"the {_time(added)} added"
    is_all = first.growth >= _ALL * added
    if is_all and shrunk:
        said = f"{_clause(kind, first, _NAME_CHARS)} {_time(first.growth)}"
        if shrunk.head:
            fate = f"takes {_time(-shrunk.growth)} less"
        else:
            fate = f"is gone, which took {_time(shrunk.base)}"
        more = " more" if first.base else ""
        return f"{said}{more}; {_quoted(shrunk.name, _SECOND_NAME_CHARS)} {fate}"
    part = _time(first.growth)
    if part.split()[-1] == _time(added).split()[-1]:
        part = part.split()[0]
    said = f"{_clause(kind, first, _NAME_CHARS)} {'all' if is_all else part} of {whole}"
    if named[1:] and not is_all:
        second = _clause(kind, named[1], _SECOND_NAME_CHARS)
        said += f"; {second} {_time(min(named[1].growth, added - first.growth))}"
    return said


def _clause(kind: str, entry: _Entry, most_chars: int) -> str:
    """Up to the amount."""
    outside, meaning = _OUTSIDE[kind]
    if entry.name == outside:
        return f"{meaning} {'take' if kind == 'kernel' else 'takes'}"
    name, (before, after) = _quoted(entry.name, most_chars), entry.counts
    if entry.is_new:
        return f"{name} is new, and takes"
    if after > before > 0:
        return f"{name} runs {after:g} times, not {before:g}, and takes"
    return f"{name} grew, and takes"


def _no_one_entry(
    kind: str, total: _Entry, added: float, is_spread: bool, has_verdict: bool
) -> str:
    if has_verdict and is_spread:
        return f"the {_time(added)} added is spread over many {kind}s"
    if has_verdict:
        return f"no one {kind} grew by more than its noise in a profile of both sides"
    went = f"it went from {_time(total.base)} to {_time(total.head)}"
    return f"{went}, and no one {kind} stands out" if added > 0 else went


def _graph_change(base: dict[str, float], head: dict[str, float]) -> str:
    """A backend lists the nodes that matter most first."""
    clauses = []
    for verb, more, fewer in (("gains", head, base), ("loses", base, head)):
        extra = {name: n - fewer.get(name, 0) for name, n in more.items() if n > fewer.get(name, 0)}
        nodes = [
            f"{f'{n:g} x ' if n > 1 else ''}{_quoted(name, _SECOND_NAME_CHARS)}"
            for name, n in list(extra.items())[:_MOST_NODES]
        ]
        rest = f" and {len(extra) - len(nodes)} more" if len(extra) > len(nodes) else ""
        if nodes:
            clauses.append(f"{verb} {', '.join(nodes)}{rest}")
    if not clauses:
        return "its graph has the same operators and shapes: look at its Python, or the compiler"
    return f"its graph {'; it '.join(clauses)}"


def _quoted(name: str, most_chars: int) -> str:
    """A C++ kernel's name runs to a thousand characters. `operators` has it whole."""
    name = " ".join(_CPP_CLUTTER.sub("", name).replace("`", "'").split())
    return f"`{name}`" if len(name) <= most_chars else f"`{name[:most_chars]}...`"


def _time(us: float) -> str:
    return format_metric("_us", us)

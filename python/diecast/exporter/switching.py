"""Finds the one graph that serves a model's modes, where they differ only in their dropout."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from torch.fx import Node

from diecast.compiled.randomness import AS_COMPILED, MODE_NAMES
from diecast.errors import ExportError
from diecast.exporter.assumptions import Assumptions
from diecast.exporter.capture import admit_ones, capture, depends_on_other_mode, match_sizes
from diecast.exporter.checkpointed import find_checkpoints
from diecast.exporter.draws import list_draws
from diecast.exporter.modes import set_mode
from diecast.exporter.origin import Origin
from diecast.exporter.state import Snapshot
from diecast.exporter.terms import Substitution, train_the_same
from diecast.exporter.trace import Call, Trace


@dataclass(frozen=True)
class Switching:
    traced: Trace
    switches: dict[str, list[bool]]
    """For each mode that the graph serves, which of its random ops are on."""
    changed: Sequence[str]
    """The names of the Python state that a call in any mode changes."""
    carried: str | None = None
    """One of those that another mode reads, so that only the compiled mode can be served."""

    @property
    def modes(self) -> list[bool]:
        return [mode for mode, name in MODE_NAMES.items() if name in self.switches]


@contextlib.contextmanager
def _in_mode(call: Call, training: bool) -> Iterator[bool]:
    """Tells whether that changed the mode of any module."""
    modes = [(module, module.training) for module in call.model.modules()]
    # The model's own `train` may set other attributes too.
    before = Snapshot(call.model)
    try:
        set_mode(call.model, training)
        yield any(module.training != mode for module, mode in modes)
    finally:
        before.restore()


def _name_draws(call: Call, traced: Trace) -> dict[Hashable, Node]:
    """By their place in the model, which is the same in every mode."""
    counts, named = Counter[Hashable](), dict[Hashable, Node]()
    for node in list_draws(traced.program):
        origin = Origin.of(node, call.root)
        counts[place := (origin.module, origin.line)] += 1
        named[place, counts[place]] = node
    return named


def _assumes_more(graph: Trace, wanted: Trace, sizes: Substitution) -> bool:
    """Whether `wanted` comes from a branch on sizes that the graph does not check."""
    ours, theirs = (Assumptions.of(x.program) for x in (graph, wanted))
    needed = {x.xreplace(sizes) for x in (*theirs.conditions, *theirs.branches)}
    return not needed <= {*ours.conditions, *ours.branches}


def _find_switches(call: Call, graph: Trace, wanted: Trace) -> list[bool] | None:
    """Which of the graph's random ops must be on for it to compute `wanted`, if it can."""
    draws, kept = _name_draws(call, graph), _name_draws(call, wanted)
    if graph is not wanted:
        off = {node for name, node in draws.items() if name not in kept}
        sizes = match_sizes(call, wanted, graph)
        if _assumes_more(graph, wanted, sizes):
            return None
        if not train_the_same(graph.program, off, wanted.program, sizes):
            return None
    return [name in kept for name in draws]


def _trace_modes(call: Call, traced: Trace, modes: Sequence[bool]) -> dict[str, Trace]:
    """Traces that can be compared: all are decomposed, or none is."""
    traces = {AS_COMPILED: traced}
    for training in modes:
        with contextlib.suppress(ExportError), _in_mode(call, training) as differs:
            traces[MODE_NAMES[training]] = (
                capture(replace(call, decomposes=traced.is_decomposed)) if differs else traced
            )
    # A mode that also changes buffers, as with a batch norm, is not worth more traces.
    count = len(traced.program.graph_signature.output_specs)
    traces = {
        k: x for k, x in traces.items() if len(x.program.graph_signature.output_specs) == count
    }
    if all(other.is_decomposed == traced.is_decomposed for other in traces.values()):
        return traces
    call = replace(call, decomposes=True)
    return _trace_modes(call, capture(call), modes)


def _entering(call: Call, name: str) -> contextlib.AbstractContextManager[object]:
    if name == AS_COMPILED:
        return contextlib.nullcontext()
    return _in_mode(call, name == MODE_NAMES[True])


def _find_carried(call: Call, traces: Mapping[str, Trace]) -> str | None:
    """State that passes from calls in one mode to those in another, as statistics for eval do."""
    distinct = {id(traced): name for name, traced in traces.items()}.values()
    for writer, reader in itertools.permutations(distinct, 2):
        if changed := [x for x in traces[writer].changed if x not in traces[reader].changed]:
            with _entering(call, writer):
                modes = [module.training for module in call.model.modules()]
            with _entering(call, reader):
                if depends_on_other_mode(call, traces[reader], modes):
                    return changed[0]
    return None


def _count(traced: Trace) -> tuple[int, int]:
    return len(list_draws(traced.program)), len(find_checkpoints(traced.program))


def find_switching(call: Call, traced: Trace, modes: Sequence[bool]) -> Switching:
    """`traced` was captured in the modes that the model is in, and `modes` are the others to try.

    The graph is that of train mode, if that only adds dropout or checkpoints.
    """
    traces = _trace_modes(call, traced, modes)
    graph = traces[AS_COMPILED]
    changed = sorted({name for each in traces.values() for name in each.changed})
    if carried := _find_carried(call, traces):
        traces = {name: each for name, each in traces.items() if each is graph}
    mode: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    training = traces.get(MODE_NAMES[True], graph)
    if _count(graph) < _count(training) and _find_switches(call, training, graph) is not None:
        graph, mode = training, _in_mode(call, True)
    found = {name: _find_switches(call, graph, wanted) for name, wanted in traces.items()}
    with mode:
        admit_ones(call, graph)
    switches = {name: on for name, on in found.items() if on is not None}
    return Switching(graph, switches, changed, carried)

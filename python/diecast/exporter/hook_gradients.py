"""Lowers the hooks of a traced graph where the backward pass reaches their tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from diecast.exporter.builder import Builder
from diecast.exporter.hook_nodes import GRADIENTS_OF, Hook, find_ancestors, find_hooks
from diecast.exporter.loops import convert, element_at
from diecast.exporter.ops.reduction import extremum
from diecast.exporter.scalar import Scalar
from diecast.exporter.seeds import Seeds
from diecast.exporter.sums import Gradient
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import dense, reshape

_UNUSED = (
    "a hook changes a gradient of zero, perhaps only because of an output that the loss does not "
    "use; have the model detach such outputs"
)


def _any_nonzero(b: Builder, tensors: Sequence[Tensor]) -> Scalar:
    found = b.block.constant(False, torch.bool)
    for x in tensors:
        flag = extremum(b, convert(b, x, torch.bool), range(x.rank), largest=True)
        found |= element_at(b.block, dense(b, reshape(b, flag, ())), [])
    return found


class HookedGradients:
    def __init__(
        self,
        b: Builder,
        program: ExportedProgram,
        values: dict[str, Any],
        lower: Callable[[Node], None],
    ) -> None:
        """`lower` adds the value of a node to `values`."""
        self._b, self._values, self._lower = b, values, lower
        self._hooks: dict[Node, list[Hook]] = {}
        for hook in find_hooks(program.graph):
            self._hooks.setdefault(max(hook.tensors), []).append(hook)

    def take(self, node: Node) -> list[Hook]:
        """The hooks whose gradients are whole once the backward pass has come to `node`."""
        return self._hooks.pop(node, [])

    def run(self, hook: Hook, sums: Mapping[str, Gradient]) -> list[Tensor] | None:
        """The new gradients, unless PyTorch would not call the hook."""
        b, values = self._b, self._values
        due = sorted(x for x in find_ancestors(hook.results) if x.name not in values)
        # A module's hook also reads the gradients of its outputs, which may have got none.
        is_missing = any(x.target is GRADIENTS_OF and x is not hook.source for x in due)
        if is_missing or not any(x.name in sums for x in hook.tensors):
            return None
        values[hook.source.name] = [
            convert(b, sums.get(x.name, Gradient(values[x.name])).total(b), values[x.name].dtype)
            for x in hook.tensors
        ]
        for node in due:
            if node is not hook.source:
                self._lower(node)
        return [values[x.name] for x in hook.results]

    def check_used(self, hook: Hook, new: Sequence[Tensor], seeds: Seeds, active: set[str]) -> None:
        """PyTorch skips a hook that leads only to unused outputs, whose gradient here is 0."""
        own = [
            gradient
            for output, gradient in seeds
            if find_ancestors([output], lambda x: x.name in active).intersection(hook.tensors)
        ]
        if len(own) < len(seeds):
            self._b.check(_any_nonzero(self._b, own) | ~_any_nonzero(self._b, new), _UNUSED)

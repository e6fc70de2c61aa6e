"""Puts an exported function's outputs back into the structure that `forward` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from diecast.compiled.conditions import Answers
from diecast.compiled.differentiable import Differentiable
from diecast.errors import ExportError
from diecast.exporter.arguments import Argument
from diecast.exporter.sizes import plain

_OUTPUT, _SIZE = object(), object()


@dataclass(frozen=True)
class Result:
    structure: pytree.TreeSpec
    leaves: tuple[Any, ...]
    states: Mapping[str, torch.Tensor]
    """The inputs that change in place, in order, as tensors with 0 for each dynamic size."""
    sees_order: bool = False
    """Whether the result may depend on the order of a dict among the arguments."""
    sees_identity: bool = False
    """Whether it may depend on which inputs are one object."""
    differentiable: Differentiable | None = None
    answers: Sequence[Answers] = ({},)
    """The graph serves a call that agrees with one of these."""
    changed: Sequence[str] = ()
    """The names of the Python state that `forward` changes, such as `self.block.loss`."""
    carried: str | None = None
    """One of those that a call in another mode reads."""
    settings: Sequence[str] = ()
    """What `forward` reads from configs of transformers."""

    @property
    def depends_on_call(self) -> bool:
        """Whether the model may compute something else in another mode, or with other gradients."""
        has_both_modes = not self.differentiable or len(self.differentiable.modes) == 2
        return all(self.answers) or not has_both_modes

    @staticmethod
    def of(program: ExportedProgram, arguments: Sequence[Argument]) -> "Result":
        def describe(leaf: Any) -> Any:
            value = plain(leaf.meta.get("val") if isinstance(leaf, torch.fx.Node) else leaf)
            if isinstance(value, torch.Tensor):
                return _OUTPUT
            return _SIZE if getattr(value, "free_symbols", None) else value

        leaves = pytree.tree_leaves(program.graph.output_node().args[0])
        leaves = leaves[len(program.graph_signature.user_inputs_to_mutate) :]
        states = {
            a.names[0]: torch.empty(
                [n if isinstance(n, int) else 0 for n in a.spec.shape],
                dtype=a.spec.dtype,
                device="cpu",
            )
            for a in arguments
            if a.role == "state"
        }
        return Result(program.call_spec.out_spec, tuple(map(describe, leaves)), states)

    def check(self) -> None:
        """Raises unless `rebuild` can give what `forward` returns."""
        if any(leaf is _SIZE for leaf in self.leaves):
            raise ExportError(
                "expected forward to return tensors and constants, found a dynamic size; "
                "return it as a tensor"
            )

    def rebuild(self, outputs: Sequence[torch.Tensor]) -> Any:
        """`outputs` are output0, output1 and so on, without states and gradients."""
        remaining = iter(outputs)
        leaves = [next(remaining) if leaf is _OUTPUT else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)

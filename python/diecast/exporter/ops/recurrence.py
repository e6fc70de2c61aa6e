"""Defines and lowers a linear recurrence, the one op that is a loop over a dynamic axis."""

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import pointwise
from diecast.exporter.ops.contraction import accumulate
from diecast.exporter.ops.registry import LOWERINGS
from diecast.exporter.ops.shape import place
from diecast.exporter.scalar import Scalar
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense, narrow


@torch.library.custom_op("diecast::linear_recurrence", mutates_args=())
def linear_recurrence(factors: torch.Tensor, terms: torch.Tensor) -> torch.Tensor:
    """Along axis 1, `states[0]` is 0 and `states[i + 1]` is `factors[i] @ states[i] + terms[i]`."""
    states = terms.new_zeros(terms.shape)
    for i in range(terms.shape[1] - 1):
        states[:, i + 1] = factors[:, i] @ states[:, i] + terms[:, i]
    return states


linear_recurrence.register_fake(lambda _, terms: terms.new_empty(terms.shape))


def _lower(b: Builder, out: Spec, factors: Tensor, terms: Tensor) -> Tensor:
    factors, terms = dense(b, factors), dense(b, terms)

    def step(before: Size, at: Size, states: Tensor) -> Tensor:
        factor, state, term = (narrow(b, x, 1, before, 1) for x in (factors, states, terms))
        carried = accumulate(b, factor, state, state.shape[:-2])
        state = pointwise(b, state.shape, out.dtype, [carried, term], Scalar.__add__)
        return place(b, state, states, 1, at, 1)

    return b.loop(b.sizes.value(out.shape[1]), b.fill(out.shape, out.dtype, 0), step)


LOWERINGS[torch.ops.diecast.linear_recurrence.default] = _lower

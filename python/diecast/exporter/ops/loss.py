"""Lowers cross entropy, without a second tensor as large as the logits."""

from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.loops import convert, pointwise, reduce
from diecast.exporter.ops.creation import splat
from diecast.exporter.ops.elementwise import evaluate
from diecast.exporter.ops.indexing import checked, count_to, gather
from diecast.exporter.ops.reduction import count_along, extremum, total_along
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Scalar, widened
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import reshape

NONE, MEAN = 0, 1
"""Two of ATen's reductions; the third is the sum."""


class CrossEntropy:
    """At each position, the sum over the classes of share * -log_softmax(x).

    Tensors with one value for each position have a size of 1 for the classes.
    """

    def __init__(self, b: Builder, x: Tensor, target: Tensor, *options: Any) -> None:
        weight, self.reduction, ignored = options[:3]
        self.smoothing: float = options[3]
        self._b, self._x, self.dtype = b, x, widened(x.dtype)
        self.axis = axis = min(x.rank - 1, 1)
        self.peak = extremum(b, x, [axis], largest=True)
        self.powers = reduce(
            b, [x, self.peak], [axis], self.dtype, 0, lambda e, p, t: t + self.power(e, p)
        )
        ones = splat(b, Spec(x.shape[axis : axis + 1], self.dtype), 1)
        self.weight = convert(b, weight or ones, self.dtype).placed(x.shape, [axis])
        self.ids: Tensor | None = None
        if target.dtype.is_floating_point:
            self.operands = [self.weight, target]
            self.divisor: Any = count_along(x, [a for a in range(x.rank) if a != axis])
            return
        target, shape = target.unsqueeze(axis), self.peak.shape
        counts = pointwise(b, shape, torch.bool, [target], lambda at: at.ne(ignored))
        self.ids = pointwise(b, shape, torch.int64, [counts, target], lambda c, at: c.select(at, 0))
        if self.smoothing:
            # Otherwise reading the targets' logits checks them.
            self.ids = checked(b, self.ids, x.shape[axis])
        chosen = [counts, self._at_targets(self.weight if weight else None)]
        self._chosen = pointwise(b, shape, self.dtype, chosen, lambda c, w: c.select(w, 0))
        classes = count_to(b, x.shape[axis]).placed(x.shape, [axis])
        self.operands = [self.weight, self._chosen, self.ids, classes, counts]
        self.divisor = total_along(b, self._chosen, range(x.rank), self.dtype)

    def _at_targets(self, x: Tensor | None) -> Tensor:
        if x is None or self.ids is None:
            return splat(self._b, Spec(self.peak.shape, self.dtype), 1)
        return gather(self._b, self.peak, x, self.axis, self.ids)

    def power(self, logit: Scalar, peak: Scalar) -> Scalar:
        return (logit.to(self.dtype) - peak.to(self.dtype)).apply("math.exp")

    def share(self, weight: Scalar, target: Scalar, *hard: Scalar) -> Scalar:
        """From an element of each of `operands`."""
        if hard:
            wanted, here, counts = hard
            share, weight = wanted.eq(here).select(target, 0), counts.select(weight, 0)
        else:
            share = target.to(self.dtype) * weight
        if not self.smoothing:
            return share
        classes = self._b.number(weight.block, self._x.shape[self.axis], self.dtype)
        even = weight * self.smoothing / classes
        return share * (1 - self.smoothing) + even

    def surprises(self, logits: Tensor) -> Tensor:
        """-log_softmax, for all the logits or one at each position."""
        b, spec = self._b, Spec(logits.shape, self.dtype)
        logs = pointwise(
            b, self.peak.shape, self.dtype, [self.powers], lambda t: t.apply("math.log")
        )
        return evaluate(b, spec, [logits, self.peak, logs], self.dtype, lambda e, p, t: p - e + t)

    def weighted_sum(self, x: Tensor | None) -> Tensor:
        """The sum of the shares, or of the losses of the logits `x`."""
        b = self._b
        if self.ids and not self.smoothing:
            if x is None:
                return self._chosen
            inputs = [self._chosen, self.surprises(self._at_targets(x))]
            return pointwise(b, self.peak.shape, self.dtype, inputs, _unless_zero)
        factor = self.surprises(x) if x else splat(b, Spec(self._x.shape, self.dtype), 1)
        inputs = [factor, *self.operands]
        terms = pointwise(
            b, factor.shape, self.dtype, inputs, lambda e, *rest: _unless_zero(self.share(*rest), e)
        )
        return total_along(b, terms, [self.axis], self.dtype)


def _unless_zero(share: Scalar, surprise: Scalar) -> Scalar:
    """An ignored position adds nothing, even if its logits are not finite."""
    return share.ne(0).select(share * surprise, 0)


@lowers("cross_entropy_loss")
def _cross_entropy(b: Builder, out: Spec, x: Tensor, *arguments: Any) -> Tensor:
    terms = CrossEntropy(b, x, *arguments)
    loss = terms.weighted_sum(x)
    if terms.reduction != NONE:
        loss = total_along(b, loss, range(x.rank), terms.dtype)
    if terms.reduction == MEAN:
        loss = evaluate(b, loss, [loss, terms.divisor], terms.dtype, Scalar.__truediv__)
    return reshape(b, convert(b, loss, out.dtype), out.shape)

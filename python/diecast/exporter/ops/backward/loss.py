"""Lowers the backward pass of cross entropy, as one pass over the logits.

PyTorch's two steps would each take another tensor of their size.
"""

from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.loops import pointwise
from diecast.exporter.ops.backward.registry import fuses_gradient
from diecast.exporter.ops.elementwise import Formula, evaluate
from diecast.exporter.ops.loss import MEAN, NONE, CrossEntropy
from diecast.exporter.scalar import Scalar
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast


@fuses_gradient("cross_entropy_loss")
def _cross_entropy(b: Builder, g: Tensor, out: Tensor, x: Tensor, *arguments: Any) -> Any:
    terms = CrossEntropy(b, x, *arguments)

    def wide(formula: Formula, first: Tensor, *others: Any) -> Tensor:
        return evaluate(b, Spec(first.shape, terms.dtype), [first, *others], terms.dtype, formula)

    g = g.unsqueeze(terms.axis) if terms.reduction == NONE else broadcast(b, g, terms.peak.shape)
    divisor = terms.divisor if terms.reduction == MEAN else 1
    # The mean of no targets is NaN, but has a gradient of zero.
    g = wide(lambda g, n: n.ne(0).select(g / n, 0), g, divisor)
    mass = terms.weighted_sum(None)
    gain = wide(lambda g, mass, total: g * mass / total, g, mass, terms.powers)

    def formula(logit: Scalar, peak: Scalar, gain: Scalar, g: Scalar, *rest: Scalar) -> Scalar:
        return terms.power(logit, peak) * gain - g * terms.share(*rest)

    dx = pointwise(b, x.shape, terms.dtype, [x, terms.peak, gain, g, *terms.operands], formula)
    if terms.ids:
        return [dx]
    factors = broadcast(b, g, x.shape), terms.weight, terms.surprises(x), 1 - terms.smoothing
    return [dx, wide(lambda g, w, surprise, kept: g * w * surprise * kept, *factors)]

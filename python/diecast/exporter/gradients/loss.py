"""The gradient of cross entropy, in one pass over the logits."""

from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.gradients.elementwise import derive
from diecast.exporter.gradients.registry import differentiates
from diecast.exporter.loops import pointwise
from diecast.exporter.ops.loss import MEAN, NONE, CrossEntropy
from diecast.exporter.scalar import Scalar
from diecast.exporter.tensor import Tensor
from diecast.exporter.views import broadcast


@differentiates("cross_entropy_loss")
def _cross_entropy(b: Builder, g: Tensor, out: Tensor, x: Tensor, *arguments: Any) -> Any:
    terms = CrossEntropy(b, x, *arguments)
    g = g.unsqueeze(terms.axis) if terms.reduction == NONE else broadcast(b, g, terms.peak.shape)
    divisor = terms.divisor if terms.reduction == MEAN else 1
    # The mean of no targets is NaN, but has a gradient of zero.
    g = derive(b, lambda g, n: n.ne(0).select(g / n, 0), g, n=divisor)
    mass = terms.weighted_sum(None)
    gain = derive(b, lambda g, mass, total: g * mass / total, g, mass=mass, total=terms.powers)

    def formula(logit: Scalar, peak: Scalar, gain: Scalar, g: Scalar, *rest: Scalar) -> Scalar:
        return terms.power(logit, peak) * gain - g * terms.share(*rest)

    dx = pointwise(b, x.shape, terms.dtype, [x, terms.peak, gain, g, *terms.operands], formula)
    if terms.ids:
        return [dx]
    named = {"w": terms.weight, "surprise": terms.surprises(x), "kept": 1 - terms.smoothing}
    g = broadcast(b, g, x.shape)
    return [dx, derive(b, lambda g, w, surprise, kept: g * w * surprise * kept, g, **named)]

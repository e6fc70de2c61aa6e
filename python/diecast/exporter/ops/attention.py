"""Lowers `scaled_dot_product_attention`."""

import math
from typing import Any

import torch

from diecast.exporter.builder import Builder
from diecast.exporter.ops.contraction import accumulate, finish
from diecast.exporter.ops.normalization import softmax
from diecast.exporter.ops.random import Stream, drop
from diecast.exporter.ops.registry import lowers
from diecast.exporter.scalar import Block, Scalar, widened
from diecast.exporter.spelling import Size
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import broadcast, reshape


def repeat_heads(b: Builder, x: Tensor, heads: int) -> Tensor:
    """Gives each head of the queries a copy of the head that its group shares."""
    *batch, groups, length, width = x.shape
    shape = (*batch, groups, heads // groups, length, width)
    return reshape(b, broadcast(b, x.unsqueeze(-3), shape), (*batch, heads, length, width))


def scale_score(b: Builder, score: Scalar, scale: Any, width: Size) -> Scalar:
    if scale is None and not isinstance(width, int):
        return score * b.number(score.block, width, score.dtype).apply("math.rsqrt")
    return score * b.number(score.block, width**-0.5 if scale is None else scale, score.dtype)


def probabilities(
    b: Builder, out: Spec, query: Tensor, key: Tensor, options: Any, stream: Stream | None
) -> tuple[Tensor, Tensor]:
    """How much each query takes from each key, before and after dropout. `out` is the result."""
    mask, dropout, causal, scale, _ = options
    batch, wide = out.shape[:-2], widened(out.dtype)
    # The scores stay wide: before their scale they can overflow fp16.
    scores = accumulate(b, query, key.swap(-1, -2), batch)

    def scale_and_mask(body: Block, score: Scalar, *masks: Scalar) -> Scalar:
        score = scale_score(b, score, scale, query.shape[-1])
        if causal:
            visible = body.loop_index(out.rank - 1) <= body.loop_index(out.rank - 2)
            score = visible.select(score, -math.inf)
        for m in masks:
            score = m.select(score, -math.inf) if m.dtype == torch.bool else score + m.to(wide)
        return score

    inputs = [scores] if mask is None else [scores, broadcast(b, mask, scores.shape)]
    masked = b.generate(scores.shape, wide, inputs, scale_and_mask)
    weights = softmax(b, masked, -1, wide if dropout > 0 else out.dtype, safe=True)
    return weights, drop(b, weights, dropout, stream, out.dtype) if dropout > 0 else weights


@lowers("scaled_dot_product_attention")
def _attention(
    b: Builder,
    out: Spec,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *options: Any,
    stream: Stream | None = None,
) -> Tensor:
    *_, grouped = options
    if grouped:
        key, value = (repeat_heads(b, x, query.shape[-3]) for x in (key, value))
    _, weights = probabilities(b, out, query, key, options, stream)
    return finish(b, accumulate(b, weights, value, out.shape[:-2]), None, out.dtype)

"""Lowers the running product, from which PyTorch gets the gradient of `prod`."""

from typing import Any

from diecast.exporter.builder import Builder
from diecast.exporter.ops.backward.registry import lowers_backward
from diecast.exporter.scalar import Scalar
from diecast.exporter.tensor import Spec, Tensor
from diecast.exporter.views import dense


@lowers_backward("cumprod")
def _cumprod(b: Builder, out: Spec, x: Tensor, axis: int, _: Any) -> Tensor:
    """Quadratic in the length of the axis, as `cumsum` is."""
    x, axis = dense(b, x), axis % x.rank

    def times_earlier(element: Scalar, total: Scalar) -> Scalar:
        earlier = total.block.loop_index(x.rank) <= total.block.loop_index(axis)
        return total * earlier.select(element.to(out.dtype), 1)

    access = [x.rank if a == axis else a for a in range(x.rank)]
    init = b.fill(x.shape, out.dtype, 1)
    return b.generic([(x, access)], init, range(x.rank), x.rank + 1, times_earlier)

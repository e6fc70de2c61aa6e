"""The ops on an encoded weight, which run Diecast's encoder and kernels. They have no autograd.

A weight is a list of planes: plain tensors that hold its codes, and then its scales if it has any.
Each op is registered with PyTorch, so that it can be traced. On plain tensors, with nothing that
watches, it skips the dispatcher, which would take longer than a small product does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from diecast.inplace import eager, kernels
from diecast.inplace.decisions import Encoding
from diecast.inplace.kernels import Plane

_library = torch.library.Library("diecast", "FRAGMENT")  # type: ignore[no-untyped-call]
_PLAIN = (Tensor, torch.nn.Parameter, type(None))


def _register(schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    library: Any = _library
    name = library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    library.impl(name, real, "CompositeExplicitAutograd")
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"diecast::{name}", fake, lib=library)
    return getattr(torch.ops.diecast, name).default


def _is_direct(*tensors: Tensor | None) -> bool:
    """Whether the dispatcher would do nothing but call the op's implementation."""
    if (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return False
    for tensor in tensors:
        if type(tensor) not in _PLAIN:
            return False
    return not tensors[0].is_meta  # type: ignore[union-attr]


def describe(shape: Sequence[int], encoding: Encoding) -> tuple[Plane, ...]:
    """The `shape`, `dtype` and `group` of each plane. E8M0 scales are uint8."""
    return kernels.describe(encoding.format, tuple(encoding.channels), tuple(map(int, shape)))


def _fake_measure(tensor: Tensor, spelling: str, channels: Sequence[int]) -> Tensor:
    scales = describe(tensor.shape, Encoding(spelling, tuple(channels)))[1]
    return tensor.new_empty(scales.shape, dtype=torch.float32)


def _fake_encode(tensor: Tensor, spelling: str, channels: Sequence[int], *_: Any) -> list[Tensor]:
    planes = describe(tensor.shape, Encoding(spelling, tuple(channels)))
    return [tensor.new_empty(plane.shape, dtype=plane.dtype) for plane in planes]


def _fake_decode(planes: Sequence[Tensor], *rest: Any) -> Tensor:
    return planes[0].new_empty(planes[0].shape, dtype=rest[-1])


def _fake_lookup(ids: Tensor, planes: Sequence[Tensor], *rest: Any) -> Tensor:
    return planes[0].new_empty((*ids.shape, *planes[0].shape[1:]), dtype=rest[-1])


def _fake_product(
    x: Tensor, numbers: Tensor | None, planes: Sequence[Tensor], *rest: Any
) -> Tensor:
    _, _, axis, *_, dtype = rest
    n, k = eager.sides(planes[0].shape, axis, numbers is not None)
    torch._check(x.shape[-1] == k, lambda: f"expected an input of shape [..., {k}]")  # type: ignore[no-untyped-call]
    return x.new_empty((*x.shape[:-1], n), dtype=dtype)


_FORMAT = "str format, int[] channels"
_measure = _register(f"measure(Tensor tensor, {_FORMAT}) -> Tensor", eager.measure, _fake_measure)
_encode = _register(
    f"encode(Tensor tensor, {_FORMAT}, str name, bool saturates, Tensor? amax) -> Tensor[]",
    eager.encode,
    _fake_encode,
)
_decode = _register(
    f"decode(Tensor[] planes, {_FORMAT}, ScalarType dtype) -> Tensor", eager.decode, _fake_decode
)
_lookup = _register(
    f"lookup(Tensor ids, Tensor[] planes, {_FORMAT}, ScalarType dtype) -> Tensor",
    eager.lookup,
    _fake_lookup,
)
_product = _register(
    f"product(Tensor x, Tensor? numbers, Tensor[] planes, {_FORMAT}, int axis, Tensor? bias, "
    "ScalarType compute, ScalarType output, ScalarType dtype) -> Tensor",
    eager.product,
    _fake_product,
)


def measure(tensor: Tensor, encoding: Encoding) -> Tensor:
    """The largest finite magnitude in each group of a scaled format, in fp32."""
    op = eager.measure if _is_direct(tensor) else _measure
    return op(tensor, encoding.format, encoding.channels)


def encode(
    tensor: Tensor, encoding: Encoding, name: str, saturates: bool, amax: Tensor | None = None
) -> list[Tensor]:
    """The tensor's planes. `amax` replaces what `measure` gives, for scales that span ranks."""
    op = eager.encode if _is_direct(tensor, amax) else _encode
    return op(tensor, encoding.format, encoding.channels, name, saturates, amax)


def decode(planes: Sequence[Tensor], encoding: Encoding, dtype: torch.dtype) -> Tensor:
    op = eager.decode if _is_direct(*planes) else _decode
    return op(planes, encoding.format, encoding.channels, dtype)


def lookup(ids: Tensor, planes: Sequence[Tensor], encoding: Encoding, dtype: torch.dtype) -> Tensor:
    """`decode(...)[ids]`, which decodes only those rows. A negative index is out of range."""
    op = eager.lookup if _is_direct(*planes, ids) else _lookup
    return op(ids, planes, encoding.format, encoding.channels, dtype)


def linear(
    x: Tensor,
    planes: Sequence[Tensor],
    encoding: Encoding,
    axis: int,
    bias: Tensor | None,
    compute: torch.dtype,
    output: torch.dtype,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """`x[..., k]` times a matrix, summed over its `axis`, plus the bias.

    `x` is rounded to `compute` and the fp32 sums to `output`. The result holds those in `dtype`,
    which is `output` unless it is given.
    """
    op = eager.product if _is_direct(x, bias, *planes) else _product
    spelling, channels = encoding.format, encoding.channels
    return op(x, None, planes, spelling, channels, axis, bias, compute, output, dtype or output)


def experts(
    x: Tensor,
    numbers: Tensor,
    planes: Sequence[Tensor],
    encoding: Encoding,
    axis: int,
    compute: torch.dtype,
    output: torch.dtype,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As `linear`, where row i of `x` takes the matrix `numbers[i]` of a stack.

    `axis` is the stack's: 2 for [experts, n, k], and 1 for [experts, k, n].
    """
    op = eager.product if _is_direct(x, numbers, *planes) else _product
    spelling, channels, dtype = encoding.format, encoding.channels, dtype or output
    return op(x, numbers, planes, spelling, channels, axis - 1, None, compute, output, dtype)

"""Decides whether a result matches PyTorch's.

Shapes, dtypes, integers, NaNs and infinities must be equal. A finite float is measured against the
same call in fp64, and may be off by the sum of:

- twice PyTorch's own largest error in that tensor, since two orders of rounding differ;
- one unit in the last place of the element, for the final rounding;
- 16 units of fp32 in the tensor's largest element, for sums that cancel where PyTorch's happen
  to be exact.
"""

import torch
from torch.utils._pytree import tree_leaves

_FP32_UNITS = 16


def _equal(a, b):
    return (a == b) | (a.isnan() & b.isnan())


def _largest(x):
    return x.abs().nan_to_num(0, 0, 0).max()


def _agrees(actual, expected, exact):
    """For each element. At a step, as in `floor`, PyTorch's two results may differ; either does."""
    agrees = _equal(actual, expected) | _equal(actual, exact.to(actual.dtype))
    if not actual.is_floating_point():
        return agrees
    unit = torch.finfo(actual.dtype).eps
    actual, expected, exact = actual.double(), expected.double(), exact.double()
    margin = 2 * _largest(expected - exact) + unit * exact.abs()
    margin += _FP32_UNITS * torch.finfo(torch.float32).eps * _largest(exact)
    return agrees | (exact.isfinite() & expected.isfinite() & ((actual - exact).abs() <= margin))


def _describe(x):
    return f"{x.dtype} {list(x.shape)}" if torch.is_tensor(x) else repr(x)


def difference(result, sample):
    """None if `result` matches, and otherwise how it differs."""
    actuals, expecteds = tree_leaves(result), tree_leaves(sample.expected)
    found, wanted = (list(map(_describe, leaves)) for leaves in (actuals, expecteds))
    if found != wanted:
        return f"expected {wanted}, found {found}"
    exacts = tree_leaves(sample.in_fp64())
    for number, (actual, expected, exact) in enumerate(
        zip(actuals, expecteds, exacts, strict=True)
    ):
        if not torch.is_tensor(actual) or actual.numel() == 0:
            continue
        wrong = ~_agrees(actual, expected, exact)
        if wrong.any():
            first = [x[wrong][0].item() for x in (actual, expected, exact)]
            return (
                f"{int(wrong.sum())} of {wrong.numel()} elements of result {number} differ; the "
                f"first is {first[0]}, in PyTorch {first[1]}, and in fp64 {first[2]}"
            )
    return None

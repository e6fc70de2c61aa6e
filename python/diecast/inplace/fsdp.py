"""FSDP2's extension hooks: a parameter is gathered in its `gather` format, and stays in it.

A rank sends its scales with its codes if it has whole groups of rows, and as many rows as the other
ranks. Any other scales come from one all-reduce for the whole model, after its weights change.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn

from diecast.errors import RunError
from diecast.inplace import ops, stored
from diecast.inplace.decisions import Encoding
from diecast.inplace.held import Held, is_quantised

_relatives: weakref.WeakKeyDictionary[nn.Module, list[weakref.ref[nn.Module]]]
_relatives = weakref.WeakKeyDictionary()


class _Form(NamedTuple):
    """How to read what was gathered."""

    shape: torch.Size
    encoding: Encoding
    scales: Tensor | None
    """The whole tensor's, unless they are gathered too."""


def note_model(modules: Iterable[nn.Module]) -> None:
    """The parameters of these modules will share an all-reduce."""
    references = [*map(weakref.ref, modules)]
    for reference in references:
        _relatives[reference()] = references  # type: ignore[index]


class _Shard:
    """A rank's rows of a parameter. `held` also has the rows that pad them."""

    def __init__(self, local: stored.Stored, shape: torch.Size, mesh: Any) -> None:
        self.held, self.shape, self.rows = local.held, shape, len(local)
        self.each = math.ceil(shape[0] / mesh.size())
        self.start = self.each * mesh.get_local_rank()
        self.encoding = self.held.gathered_encoding
        self.planes = ops.describe(shape, self.encoding)
        is_even = self.each * mesh.size() == shape[0] and mesh.size() > 1
        self.sends_all = len(self.planes) == 1 or (
            is_even and self.each % self.planes[1].group[0] == 0
        )

    def _find_groups(self) -> tuple[int, slice]:
        """How many rows of the first group are other ranks', and which groups have rows here."""
        extent = self.planes[1].group[0]
        before = 0 if extent >= self.shape[0] else self.start % extent
        return before, slice(self.start // extent, (self.start + self.rows - 1) // extent + 1)

    def _read(self) -> Tensor:
        """The values, after zeros for the rows of their first group that other ranks hold."""
        held, before = self.held, self._find_groups()[0]
        dtype = torch.float32 if is_quantised(held.encoding) else held.planes[0].dtype
        values = held.read(held.whole, dtype)[: self.rows]
        return torch.cat([values.new_zeros(before, *self.shape[1:]), values]) if before else values

    def measure(self) -> Tensor:
        """This rank's part of the whole grid: scales if it has them, or else largest magnitudes."""
        grid = self.held.planes[0].new_zeros(self.planes[1].shape, dtype=torch.float32)
        if self.rows:
            own = grid[self._find_groups()[1]]
            is_encoded = self.held.encoding == self.encoding
            own.copy_(
                self.held.planes[1][: len(own)]
                if is_encoded
                else ops.measure(self._read(), self.encoding)
            )
        return grid

    def encode(self, grid: Tensor) -> list[Tensor]:
        """From the largest of all ranks' `measure`, the padded codes and the whole scales."""
        held, (before, groups) = self.held, self._find_groups()
        if held.encoding == self.encoding:
            scales = grid.to(held.planes[1].dtype, copy=True)
            if not self.rows or scales[groups].equal(held.planes[1][: len(scales[groups])]):
                return [held.planes[0], scales]
            # Each rank has chosen its own scales, when new values were written to its rows.
            grid = grid * torch.finfo(held.planes[0].dtype).max
        else:
            scales = _find_scales(grid, self.encoding)
        codes = held.planes[0].new_zeros(held.shape, dtype=self.planes[0].dtype)
        if self.rows:
            name, saturates = held.decision.name, held.decision.saturates
            own = ops.encode(self._read(), self.encoding, name, saturates, grid[groups])[0]
            codes[: self.rows] = own[before:]
        return [codes, scales]


def _find_scales(maxima: Tensor, encoding: Encoding) -> Tensor:
    """Has the encoder choose them, for a column of zeros with one group for each."""
    column = Encoding(encoding.format, (0,))
    zeros = maxima.new_zeros(maxima.numel() * ops.describe((128, 1), column)[1].group[0], 1)
    return ops.encode(zeros, column, "scales", True, maxima.view(-1, 1))[1].view(maxima.shape)


def _find_relatives(module: nn.Module, mesh: Any) -> Iterator[_Shard]:
    """The model's parameters that are now sharded by rows over the same ranks."""
    for reference in _relatives.get(module, [weakref.ref(module)]):
        for parameter in owner.parameters(recurse=False) if (owner := reference()) else ():
            sharded: Any = parameter
            if not hasattr(sharded, "device_mesh"):
                continue
            local, (*outer, inner) = sharded.to_local(), sharded.placements
            is_by_rows = inner.is_shard(0) and all(each.is_replicate() for each in outer)
            is_here = sharded.device_mesh.get_group(len(outer)) is mesh.get_group()
            if isinstance(local, stored.Stored) and is_by_rows and is_here:
                yield _Shard(local, sharded.shape, mesh)


def _share_scales(own: _Shard, module: nn.Module, mesh: Any) -> list[Tensor]:
    """Every rank must call it. Returns the planes of `own`, and leaves the others' with them."""
    found = {x.held: x for x in _find_relatives(module, mesh) if not x.sends_all}
    is_kept = own.held in found and not own.held.is_written_unseen
    shards = [*found.values()] if is_kept else [own]
    grids = [shard.measure() for shard in shards]
    joined = torch.cat([grid.flatten() for grid in grids])
    if mesh.size() > 1:
        dist.all_reduce(joined, dist.ReduceOp.MAX, mesh.get_group())
    parts = torch.split(joined, [grid.numel() for grid in grids])
    planes = {}
    for shard, grid, part in zip(shards, grids, parts, strict=True):
        planes[shard.held] = shard.held.shared = shard.encode(part.view(grid.shape))
    return planes[own.held]


@torch.no_grad()
def before_gather(
    local: stored.Stored, mesh: Any, shape: torch.Size, module: nn.Module, policy: Any
) -> tuple[list[Tensor], _Form]:
    held = local.held
    if policy.param_dtype not in (None, held.dtype):
        raise RunError(
            f"the policy for '{held.decision.name}' was applied in {held.dtype}, so FSDP2 cannot "
            f"cast it to {policy.param_dtype}; drop param_dtype, and set 'gather' and 'compute'"
        )
    shard = _Shard(local, shape, mesh)
    if held.shape != (shard.each, *shape[1:]):
        raise RunError(f"expected '{held.decision.name}' to be sharded by rows, as with Shard(0)")
    if shard.sends_all:
        planes, scales = held.gathered()[0], None
    else:
        *planes, scales = held.shared or _share_scales(shard, module, mesh)
    # gloo has no fp8.
    sent = [plane.view(torch.uint8) if plane.itemsize == 1 else plane for plane in planes]
    return sent, _Form(shape, shard.encoding, scales)


def after_gather(
    held: Held, gathered: Sequence[Tensor], form: _Form, out: Any
) -> tuple[stored.Stored, list[Tensor]] | None:
    """FSDP2 gathers into the same tensors each time, and frees their memory in between."""
    layout = zip(gathered, ops.describe(form.shape, form.encoding), strict=False)
    planes = [tensor[: plane.shape[0]].view(plane.dtype) for tensor, plane in layout]
    planes += [] if form.scales is None else [form.scales]
    if out is None:
        parts = form.shape, held.dtype, form.encoding, held.decision
        return stored.Stored.from_planes(planes, *parts), []
    whole = (out.to_local() if hasattr(out, "device_mesh") else out).held
    whole.planes[:] = planes
    whole.forget()
    return None

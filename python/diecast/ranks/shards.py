"""Shows a rank's rows of the masters as DTensors, laid out as FSDP2's are."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard, distribute_tensor
from torch.utils.weak import WeakIdKeyDictionary

from diecast._session import Master
from diecast.compiled.differentiable import GRAD
from diecast.errors import RunError
from diecast.ranks.job import find_group_for
from diecast.ranks.layout import Layout, get_local

Rows = tuple[torch.Tensor, int]
"""A rank's rows of a tensor, and how many rows each rank has until they run out."""
Move = tuple[Rows, Rows]
"""From the first to the second."""


def _place(master: Master) -> tuple[Placement]:
    return (Shard(0),) if master.whole_shape else (Replicate(),)


def _get_rows(master: Master) -> Rows:
    return master.data, master.rows_per_rank


class Shards(Layout):
    """A parameter's local tensor is the master itself, unless the two have different rows.

    DTensor splits rows evenly, and the runtime only between scale groups. Rows of such a parameter
    move to the master before each call, and its gradient's rows move back.
    """

    def __init__(self, masters: Sequence[Master], rank: int, ranks: int) -> None:
        super().__init__(masters)
        self._rank, self._ranks, self._device = rank, ranks, masters[0].data.device
        self._group = find_group_for(self._device, rank, ranks)
        self._mesh = DeviceMesh.from_group(self._group, self._device.type)
        self._storages: Any = WeakIdKeyDictionary()

    def _count_even_rows(self, master: Master) -> int:
        return max(math.ceil((*master.whole_shape, 1)[0] / self._ranks), 1)

    def _wrap(self, master: Master, local: torch.Tensor) -> DTensor:
        shape = master.whole_shape
        stride = torch.empty(shape, device="meta").stride()
        return DTensor.from_local(local, self._mesh, _place(master), shape=shape, stride=stride)

    def _distribute(self, tensors: Sequence[tuple[Master, torch.Tensor]]) -> list[DTensor]:
        """Each tensor has the rows of its master, and is used as it is if DTensor has the same."""
        moves = []
        for master, rows in tensors:
            local, each = rows, self._count_even_rows(master)
            if each != master.rows_per_rank:
                own = range(master.whole_shape[0])[self._rank * each :][:each]
                local = rows.new_empty(len(own), *rows.shape[1:])
            moves.append(((rows, master.rows_per_rank), (local, each)))
        self._copy(moves)
        return [self._wrap(m, to[0]) for (m, _), (_, to) in zip(tensors, moves, strict=True)]

    def _copy(self, moves: Sequence[Move]) -> None:
        """Takes one all-to-all at most."""
        for (source, each), (destination, other) in moves:
            if each == other and source.numel() and not source.is_set_to(destination):
                destination.copy_(source)
        if crossing := [(source, to) for source, to in moves if source[1] != to[1]]:
            self._move(crossing)

    def _move(self, moves: Sequence[Move]) -> None:
        def cut(own: Rows, other: Rows, rank: int) -> torch.Tensor:
            """The rows of `own` that `rank` has in `other`."""
            start = rank * other[1] - self._rank * own[1]
            return own[0][max(start, 0) : max(start + other[1], 0)]

        others = [rank for rank in range(self._ranks) if rank != self._rank]
        sends = {rank: [cut(a, b, rank).contiguous() for a, b in moves] for rank in others}
        receives = {rank: [cut(b, a, rank) for a, b in moves] for rank in others}
        sent, received = (
            [sum(x.nbytes for x in parts.get(rank, ())) for rank in range(self._ranks)]
            for parts in (sends, receives)
        )
        packed = torch.cat([x.flatten().view(torch.uint8) for rank in others for x in sends[rank]])
        arrived = packed.new_empty(sum(received))
        dist.all_to_all_single(arrived, packed, received, sent, self._group)
        rooms = [x for rank in others for x in receives[rank]]
        for room, part in zip(rooms, torch.split(arrived, [x.nbytes for x in rooms]), strict=True):
            room.copy_(part.clone().view(room.dtype).view(room.shape))
        for source, destination in moves:
            cut(destination, source, self._rank).copy_(cut(source, destination, self._rank))

    def make_parameters(self) -> list[torch.nn.Parameter]:
        tensors = self._distribute([(master, master.data) for master in self.masters])
        parameters = [torch.nn.Parameter(tensor) for tensor in tensors]
        self._storages.update((each, each.untyped_storage()) for each in parameters)
        return parameters

    def _has_lost_assignment(self, parameter: DTensor) -> bool:
        """`p.data = x` gives a DTensor x's placeholder for a storage, and keeps its old values."""
        storage = parameter.untyped_storage()
        earlier, self._storages[parameter] = self._storages.get(parameter, storage), storage
        return earlier is not storage

    def _pair(self, parameters: Sequence[Any]) -> list[Move]:
        """From each parameter to its master."""
        wrong = [
            master.names[0]
            for master, p in zip(self.masters, parameters, strict=True)
            if not (isinstance(p, DTensor) and self.holds_own_rows(master, p))
            or self._has_lost_assignment(p)
        ]
        if wrong:
            raise RunError(
                f"expected '{wrong[0]}' to stay a DTensor of this rank's rows, which ignores "
                "`p.data = x`; write to the module's own with copy_()"
            )
        pairs = zip(self.masters, parameters, strict=True)
        return [((get_local(p), self._count_even_rows(m)), _get_rows(m)) for m, p in pairs]

    def holds_own_rows(self, master: Master, tensor: DTensor) -> bool:
        mesh = tensor.device_mesh
        is_same = mesh is self._mesh or (
            mesh.shape == (self._ranks,) and [*(mesh.get_coordinate() or ())] == [self._rank]
        )
        return is_same and tensor.placements == _place(master)

    def may_be_rows(self, master: Master, tensor: torch.Tensor) -> bool:
        return tensor.shape != master.whole_shape or master.rows_per_rank >= (*tensor.shape, 1)[0]

    def adopt(self, parameters: Sequence[torch.Tensor]) -> None:
        self._copy(self._pair(parameters))

    def publish(self, parameters: Sequence[torch.Tensor]) -> None:
        self._copy([(master, local) for local, master in self._pair(parameters)])

    def follow(self, others: Sequence[Master], have_changed: bool) -> bool:
        moves = [(_get_rows(other), _get_rows(own)) for own, other in self._match(others)]
        if any(source[1] != destination[1] for source, destination in moves):
            have_changed = self.on_any_rank([have_changed])[0]
        if have_changed:
            self._copy(moves)
        return have_changed

    def present(self, results: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        ours = {GRAD + m.names[0]: m for m in self.masters if GRAD + m.names[0] in results}
        self._share_overflow([results[name] for name in ours])
        gradients = self._distribute([(master, results[name]) for name, master in ours.items()])
        return {**results, **dict(zip(ours, gradients, strict=True))}

    def _share_overflow(self, gradients: Sequence[torch.Tensor]) -> None:
        """Makes the scalars' gradients NaN on every rank, if any rank's rows are not finite.

        If the first gradient that `GradScaler` sees is replicated, it asks no other rank whether to
        skip the step.
        """
        scalars = [x for x in gradients if not x.dim()]
        if scalars and self.on_any_rank([not all(x.isfinite().all() for x in gradients)])[0]:
            for x in scalars:
                x.masked_fill_(x.isfinite(), torch.nan)

    def on_any_rank(self, flags: list[bool]) -> list[bool]:
        counts = torch.tensor(flags, dtype=torch.int32, device=self._device)
        dist.all_reduce(counts, group=self._group)
        return counts.bool().tolist()

    def adapt_hook(self, hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run_on_whole(gradient: DTensor | None) -> DTensor | None:
            if gradient is None:
                return None
            whole = gradient.full_tensor()
            changed = hook(whole)
            whole = whole if changed is None else changed
            return distribute_tensor(whole, self._mesh, gradient.placements, src_data_rank=None)

        return run_on_whole

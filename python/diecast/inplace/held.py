"""The planes of an encoded tensor, which all its views share, and how parts of them are reached."""

import functools
import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from diecast.errors import RunError
from diecast.inplace import ops
from diecast.inplace.decisions import Decision, Encoding
from diecast.inplace.eager import PLAIN
from diecast.inplace.repeats import Repeat


def align(tensor: Tensor) -> Tensor:
    """A tensor that is mapped from a file may begin at any byte, and the kernels refuse that."""
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.detach().clone() if is_plain and tensor.data_ptr() % tensor.itemsize else tensor


class Window(NamedTuple):
    """A view of the tensor's values, as `as_strided` would take it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: Tensor) -> "Window":
        shape, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
        return Window(shape, strides, int(tensor.storage_offset()))

    @staticmethod
    def whole(shape: Sequence[int]) -> "Window":
        extents = tuple(map(int, shape))
        strides = tuple(math.prod(extents[axis + 1 :]) for axis in range(len(extents)))
        return Window(extents, strides, 0)

    def is_dense(self) -> bool:
        axes = zip(self.shape, self.strides, Window.whole(self.shape).strides, strict=True)
        return 0 in self.shape or all(n == 1 or found == dense for n, found, dense in axes)

    def transposed(self) -> "Window":
        shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (self.shape, self.strides))
        return Window(shape, strides, self.offset)

    def take(self, values: Tensor, start: int = 0) -> Tensor:
        """This view of contiguous `values`, which hold the tensor from its element `start` on."""
        first = self.offset - start
        if not self.is_dense():
            return values.as_strided(self.shape, self.strides, values.storage_offset() + first)
        if self.shape == values.shape:
            return values
        return values.view(-1)[first : first + math.prod(self.shape)].view(self.shape)


class Cut(NamedTuple):
    """A part of a tensor that is an encoded tensor by itself."""

    indices: tuple[slice | int, ...]
    """What each plane is indexed with."""
    encoding: Encoding
    owns_scales: bool
    """Whether no value outside the part shares a scale with one inside."""

    def take(self, planes: Sequence[Tensor]) -> list[Tensor]:
        return [plane[index] for plane, index in zip(planes, self.indices, strict=True)]


@functools.cache
def is_quantised(encoding: Encoding) -> bool:
    shape = (1,) * (max(encoding.channels, default=0) + 1)
    return ops.describe(shape, encoding)[0].dtype not in PLAIN


@functools.lru_cache(4096)
def find_cut(shape: tuple[int, ...], encoding: Encoding, window: Window) -> Cut | None:
    """The window as a range of rows or as one row, if its scales form the grid of such a tensor."""
    row = math.prod(shape[1:])
    if not shape or 0 in window.shape or not window.is_dense() or window.offset % row:
        return None
    start = window.offset // row
    if is_range := len(window.shape) == len(shape) and window.shape[1:] == shape[1:]:
        stop, own = start + window.shape[0], encoding
    elif window.shape == shape[1:] and len(shape) > 2:
        channels = tuple(axis - 1 for axis in encoding.channels if axis)
        stop, own = start + 1, Encoding(encoding.format, channels)
    else:
        return None
    indices: list[slice | int] = []
    owns_scales = True
    parts = ops.describe(window.shape, own)
    for plane, part in zip(ops.describe(shape, encoding), parts, strict=True):
        extent = plane.group[0]
        first, last = start // extent, (stop - 1) // extent
        group = (min(extent, stop - start), *plane.group[1:]) if is_range else plane.group[1:]
        if part.group != group or (start % extent and first != last):
            return None
        indices.append(slice(first, last + 1) if is_range else first)
        owns_scales &= start % extent == 0 and (stop % extent == 0 or stop == shape[0])
    return Cut(tuple(indices), own, owns_scales)


class Rows(NamedTuple):
    """The whole groups of rows that a window lies in."""

    planes: list[Tensor]
    encoding: Encoding
    start: int
    """The number of their first element in the tensor."""

    def decode(self, dtype: torch.dtype) -> Tensor:
        """If the codes have that dtype, they are the result, and no copy."""
        if self.planes[0].dtype is dtype:
            return self.planes[0]
        return ops.decode(self.planes, self.encoding, dtype)


class Held:
    def __init__(
        self,
        planes: Sequence[Tensor],
        shape: Sequence[int],
        dtype: torch.dtype,
        encoding: Encoding,
        decision: Decision,
    ) -> None:
        self.planes = list(planes)
        self.whole = Window.whole(shape)
        self.shape = self.whole.shape
        self.dtype = dtype
        self.encoding = encoding
        self.decision = decision
        self.writes = 0
        """Autograd's version counter would miss a write through `.data`."""
        self.is_blank = False
        """Whether this is padding that FSDP2 is about to copy a shard into."""
        self.is_written_unseen = False
        """Whether compiled code or a CUDA graph may write to the planes."""
        self._gathered: list[Tensor] | None = None
        self._vector: Tensor | None = None
        self._shared: list[Tensor] | None = None
        self.repeat: Repeat | None = None
        """The latest `F.linear` that read these very planes."""
        self.latest_shape: torch.Size | None = None
        self._version = 0
        self._captured: list[Tensor] | None = None
        """The gathered planes that a CUDA graph reads, which each write has to bring up to date."""
        self._exposed: weakref.ref[Tensor] | None = None
        self._is_exposed_stale = False
        self._kept: Tensor | None = None
        self._is_gathered = encoding == decision.gather or self._needs_no_gather()

    def _needs_no_gather(self) -> bool:
        """A use rounds to its compute dtype anyway, so a wide copy would only cost memory."""
        if is_quantised(self.decision.gather):
            return False
        dtype = ops.describe(self.shape, self.decision.gather)[0].dtype
        if dtype is torch.float32:
            return True
        return is_quantised(self.encoding) and dtype is self.decision.product.compute

    def like(self, planes: Sequence[Tensor], shape: Sequence[int]) -> "Held":
        return Held(planes, shape, self.dtype, self.encoding, self.decision)

    def __reduce__(self) -> tuple[object, ...]:
        # With the `pickle` module, PyTorch saves an fp8 tensor and then cannot load it.
        planes = [x.view(torch.uint8) if x.itemsize == 1 else x for x in self.planes]
        return _rebuild, (planes, self.shape, self.dtype, self.encoding, self.decision)

    def _is_capturing(self) -> bool:
        codes = self.planes[0]
        return type(codes) is Tensor and codes.is_cuda and torch.cuda.is_current_stream_capturing()

    def forget(self) -> None:
        """Drops what was derived from the planes, which may have changed."""
        self._gathered = self._vector = self._shared = None
        self.repeat = self.latest_shape = None
        self._is_exposed_stale = True

    def note_write(self) -> None:
        self.writes += 1
        self.is_blank = False
        self.is_written_unseen |= self._is_capturing()
        self.forget()
        if self._captured is not None:
            for plane, new in zip(self._captured, self._gather(), strict=True):
                plane.copy_(new)

    @property
    def is_exposed(self) -> bool:
        return self._exposed is not None and self._exposed() is not None

    def expose(self, keeps: bool) -> Tensor:
        """All values in memory. Unless it `keeps` a decoded copy, that lasts while it is held."""
        if self.planes[0].dtype is self.dtype:
            self.forget()
            return self.planes[0]
        values = self._exposed() if self._exposed else None
        with torch.inference_mode(False):
            if values is None:
                values = self.read(self.whole, self.dtype)
            elif self._is_exposed_stale or self.is_written_unseen:
                values.copy_(self.read(self.whole, self.dtype))
        self._exposed, self._is_exposed_stale = weakref.ref(values), False
        self._kept = values if keeps else self._kept
        return values

    def encode(self, values: Tensor, encoding: Encoding) -> list[Tensor]:
        values = values if values.dtype in PLAIN else values.float()
        return ops.encode(values, encoding, self.decision.name, self.decision.saturates)

    def _can_keep(self) -> bool:
        """Whether what is derived from the planes may serve later calls. It drops what is stale."""
        codes = self.planes[0]
        if type(codes) is not Tensor or self.is_written_unseen:
            return False
        if not codes.is_inference() and codes._version != self._version:
            self._version = codes._version
            self.forget()
        return True

    def _gather(self) -> list[Tensor]:
        values = self.planes[0]
        if values.dtype not in PLAIN:
            values = self.rows(self.whole).decode(torch.float32)
        with torch.inference_mode(False):
            return self.encode(values, self.decision.gather)

    def _gather_in_graph(self) -> list[Tensor]:
        """A CUDA graph cannot hold the encoder, which waits for the device to learn of errors."""
        decision = self.decision
        if not is_quantised(decision.gather) and not decision.saturates:
            return [self.read(self.whole, ops.describe(self.shape, decision.gather)[0].dtype)]
        if self._captured is None and self._can_keep():
            self._captured = self._gathered
        if self._captured is None:
            raise RunError(
                f"a CUDA graph cannot encode '{decision.name}' in {decision.gather.format}; call "
                "the model once before the capture, and update the parameter outside the graph"
            )
        return self._captured

    @property
    def shared(self) -> list[Tensor] | None:
        """Of a shard: its codes in the gather format, and the scales that all ranks agreed on."""
        return self._shared if self._can_keep() else None

    @shared.setter
    def shared(self, planes: list[Tensor]) -> None:
        self._shared = planes if self._can_keep() else None

    @property
    def gathered_encoding(self) -> Encoding:
        return self.encoding if self._is_gathered else self.decision.gather

    def gathered(self) -> tuple[list[Tensor], Encoding]:
        """What a use reads."""
        if self._is_gathered:
            return self.planes, self.encoding
        gather = self.decision.gather
        if self._is_capturing():
            return self._gather_in_graph(), gather
        if not self._can_keep():
            if ops.describe(self.shape, gather)[0].dtype is torch.bfloat16:
                # Compiled code may be captured later. bf16 has the range of fp32.
                return [self.read(self.whole, torch.bfloat16)], gather
            return self.encode(self.read(self.whole, torch.float32), gather), gather
        if self._gathered is None:
            self._gathered = self._gather()
        return self._gathered, gather

    def use(self, window: Window, dtype: torch.dtype) -> Tensor:
        """The values that a use reads. A vector, such as a bias, is small enough to keep so."""
        if len(self.shape) != 1 or not self._can_keep() or self._is_capturing():
            return self.read(window, dtype, is_use=True)
        if self._vector is None or self._vector.dtype is not dtype:
            with torch.inference_mode(False):
                self._vector = self.read(self.whole, dtype, is_use=True)
        return self._vector if window is self.whole else window.take(self._vector)

    def rows(self, window: Window, is_use: bool = False) -> Rows:
        planes, encoding = self.gathered() if is_use else (self.planes, self.encoding)
        if window.shape == self.shape or 0 in window.shape or len(self.shape) < 2:
            return Rows(planes, encoding, 0)
        row = self.whole.strides[0]
        extent = math.lcm(*(plane.group[0] for plane in ops.describe(self.shape, encoding)))
        span = sum((n - 1) * s for n, s in zip(window.shape, window.strides, strict=True))
        start = window.offset // row // extent * extent
        stop = min(((window.offset + span) // row // extent + 1) * extent, self.shape[0])
        around = Window((stop - start, *self.shape[1:]), self.whole.strides, start * row)
        if cut := find_cut(self.shape, encoding, around):
            return Rows(cut.take(planes), encoding, around.offset)
        return Rows(planes, encoding, 0)

    def read(self, window: Window, dtype: torch.dtype, is_use: bool = False) -> Tensor:
        """The window's values, which may lie in a master's own memory."""
        if 0 in window.shape:
            return self.planes[0].new_empty(window.shape, dtype=dtype)
        rows = self.rows(window, is_use)
        return window.take(rows.decode(dtype), rows.start)

    def write(self, rows: Rows, values: Tensor) -> None:
        if values is not rows.planes[0]:
            for plane, new in zip(rows.planes, self.encode(values, rows.encoding), strict=True):
                plane.copy_(new)
        self.note_write()


def _rebuild(
    planes: Sequence[Tensor],
    shape: Sequence[int],
    dtype: torch.dtype,
    encoding: Encoding,
    decision: Decision,
) -> Held:
    layout = zip(planes, ops.describe(shape, encoding), strict=True)
    return Held([x.view(plane.dtype) for x, plane in layout], shape, dtype, encoding, decision)

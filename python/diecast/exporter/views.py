"""Rearranges the elements of tensors: broadcasts, reshapes, slices and padding."""

from collections.abc import Sequence

from diecast.exporter.builder import Builder
from diecast.exporter.sizes import plain, product, same_size
from diecast.exporter.spelling import Shape, Size, array
from diecast.exporter.tensor import Tensor


def dense(b: Builder, x: Tensor) -> Tensor:
    """Writes out a pending transpose or broadcast."""
    if x.is_dense:
        return x
    if x.is_empty:
        return b.empty(x.shape, x.dtype)
    if _keeps_order(x) and same_size(product(x.shape), product(x.value.shape)):
        return _reshape_value(b, x.value, x.shape)
    if len(x.axes) < x.rank:
        return b.generate(x.shape, x.dtype, [x], lambda _, element: element)
    init = b.empty(x.shape, x.dtype)
    order = array(x.axes.index(axis) for axis in range(x.rank))
    operands = f"ins({x.name} : {x.type}) outs({init.name} : {init.type})"
    name = b.block.emit(f"linalg.transpose {operands} permutation = {order} {b.origin}")
    return Tensor.dense(name, x.shape, x.dtype)


def _keeps_order(x: Tensor) -> bool:
    return list(x.axes) == sorted(x.axes)


def broadcast(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Repeats `x` to `shape`, whose last dimensions line up with those of `x`."""
    lead = len(shape) - x.rank
    kept = [axis for axis in x.axes if x.shape[axis] != 1 or shape[lead + axis] == 1]
    if len(kept) < len(x.axes):
        value = _reshape_value(b, x.value, tuple(x.shape[axis] for axis in kept))
        x = value.placed(x.shape, kept)
    # PyTorch may spell one size in two ways; the value's own spelling decides its type.
    shape = tuple(x.shape[i - lead] if i - lead in kept else size for i, size in enumerate(shape))
    return x.placed(shape, range(lead, len(shape)))


def reshape(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    shape = tuple(map(plain, shape))
    if shape == x.shape:
        return x
    old = [axis for axis, size in enumerate(x.shape) if size != 1]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    if [x.shape[axis] for axis in old] == [shape[axis] for axis in new] and set(x.axes) <= set(old):
        return Tensor(shape, x.dtype, x.name, tuple(new[old.index(axis)] for axis in x.axes))
    in_place = _keeps_order(x) and set(old) <= set(x.axes)
    return _reshape_value(b, x.value if in_place else dense(b, x), shape)


def _reshape_value(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Collapses each run of dimensions that changes, then expands it."""
    if x.shape == shape:
        return x
    if x.is_empty or 0 in shape:
        return b.empty(shape, x.dtype)
    sources, targets = _match_runs(x.shape, shape)
    if len(sources) < x.rank:
        middle = tuple(product(tuple(x.shape[axis] for axis in run)) for run in sources)
        text = f"tensor.collapse_shape {x.name} {array(map(array, sources))} : {x.type} into"
        x = b.tensor(text, middle, x.dtype)
    x = _cast(b, x, tuple(product(tuple(shape[axis] for axis in run)) for run in targets))
    if len(targets) < len(shape):
        sizes = array(map(b.sizes.operand, shape))
        runs = array(map(array, targets))
        text = f"tensor.expand_shape {x.name} {runs} output_shape {sizes} : {x.type} into"
        x = b.tensor(text, shape, x.dtype)
    return x


def _cast(b: Builder, x: Tensor, shape: Shape) -> Tensor:
    """Gives `x` another spelling of its shape, in which other sizes may be static."""
    result = Tensor.dense(x.name, shape, x.dtype)
    if result.type == x.type:
        return result
    return b.tensor(f"tensor.cast {x.name} : {x.type} to", shape, x.dtype)


def _match_runs(source: Shape, target: Shape) -> tuple[list[range], list[range]]:
    """Splits two shapes into as many runs of dimensions with equal products as possible.

    (2, 3, 4) and (6, 2, 2) give [0, 1], [2] and [0], [1, 2].
    """
    if not source or not target:
        return [], []
    cuts = [(0, 0)]
    for i in range(1, len(source)):
        for j in range(cuts[-1][1] + 1, len(target)):
            if same_size(product(source[:i]), product(target[:j])):
                cuts.append((i, j))
                break
    ends = [*cuts[1:], (len(source), len(target))]
    runs = list(zip(cuts, ends, strict=True))
    return [range(a[0], z[0]) for a, z in runs], [range(a[1], z[1]) for a, z in runs]


def _window(b: Builder, *lists: Sequence[Size]) -> str:
    return " ".join(array(map(b.sizes.operand, entries)) for entries in lists)


def narrow(b: Builder, x: Tensor, axis: int, start: Size, size: Size, step: Size = 1) -> Tensor:
    """Takes `size` entries along `axis`."""
    if start == 0 and step == 1 and same_size(size, x.shape[axis]):
        return x
    shape = (*x.shape[:axis], plain(size), *x.shape[axis + 1 :])
    if 0 in shape:
        return b.empty(shape, x.dtype)
    if axis not in x.axes:
        return x.placed(shape, range(x.rank))
    sizes = tuple(shape[a] for a in x.axes)
    offsets = [start if a == axis else 0 for a in x.axes]
    strides = [step if a == axis else 1 for a in x.axes]
    text = f"tensor.extract_slice {x.name}{_window(b, offsets, sizes, strides)} : {x.type} to"
    return b.tensor(text, sizes, x.dtype).placed(shape, x.axes)


def insert(
    b: Builder, part: Tensor, whole: Tensor, offsets: Sequence[Size], strides: Sequence[Size]
) -> Tensor:
    """A copy of `whole` in which `part` replaces a window."""
    if part.is_empty:
        return whole
    part, whole = dense(b, part), dense(b, whole)
    window = _window(b, offsets, part.shape, strides)
    text = f"tensor.insert_slice {part.name} into {whole.name}{window} {b.origin}"
    return b.tensor(f"{text} : {part.type} into", whole.shape, whole.dtype)


def pad(b: Builder, x: Tensor, margins: Sequence[tuple[Size, Size]], value: float) -> Tensor:
    """Adds (before, after) entries to each of the last dimensions. A negative margin crops."""
    margins = [(0, 0)] * (x.rank - len(margins)) + list(margins)
    shape = tuple(plain(n + low + high) for n, (low, high) in zip(x.shape, margins, strict=True))
    offsets = []
    for axis, margin in enumerate(margins):
        low, high = (-m if isinstance(m, int) and m < 0 else 0 for m in margin)
        x = narrow(b, x, axis, low, x.shape[axis] - low - high)
        offsets.append(margin[0] + low)
    if x.shape == shape:
        return x
    return insert(b, x, b.fill(shape, x.dtype, value), offsets, [1] * x.rank)

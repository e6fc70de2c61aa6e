"""Finds the other dtypes that each input may be widened from without changing the model's result.

int32 token ids are only looked up, so they may stand for int64 ones. A bool tensor may not stand
for indices, as it would be a mask, nor int32 for int64 in a product, which would wrap. This
follows calls of PyTorch's Python functions, since a graph no longer tells `x.to(device)` from
`x.long()`, and has no trace of `x.dtype`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# As the runtime names them.
_INTEGERS = {
    torch.bool: "bool",
    **{getattr(torch, n): n for bits in (8, 16, 32, 64) for n in (f"int{bits}", f"uint{bits}")},
}
_FLOATS = {
    torch.float8_e4m3fn: "fp8_e4m3",
    torch.float8_e5m2: "fp8_e5m2",
    torch.float8_e4m3fnuz: "fp8_e4m3fnuz",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float32: "fp32",
}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ASKS_DTYPE = _words("dtype type element_size itemsize nbytes result_type is_signed")
_CASTS = _words("float double half bfloat16 long int short char bool to type type_as")
_MOVES = _words(
    "view reshape view_as reshape_as flatten unflatten squeeze unsqueeze transpose permute t T mT "
    "movedim expand expand_as repeat repeat_interleave contiguous clone detach data cpu to getitem "
    "select narrow slice split chunk unbind cat concat stack flip roll tril triu gather "
    "index_select ones_like zeros_like new_ones new_zeros"
)
_FILLS = _words("pad masked_fill where")
_TAKES_POSITIONS = {
    "embedding": 0,
    "one_hot": 0,
    "cross_entropy": 1,
    "nll_loss": 1,
    **dict.fromkeys(("gather", "index_select", "scatter", "scatter_add", "index_add"), 2),
    **dict.fromkeys(("getitem", "setitem"), 1),
}
_COMPARISONS = _words("eq ne lt le gt ge")
_MODULAR = _words("add radd sub rsub mul rmul")
_ARITHMETIC = _MODULAR | _words("div rdiv truediv rtruediv where")
_CONTRACTIONS = _words(
    "linear matmul mm bmm addmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
    "multi_head_attention_forward"
)


@dataclass(frozen=True)
class _Follower:
    """A tensor whose dtype would follow that of some inputs."""

    tensor: torch.Tensor
    inputs: frozenset[str]
    is_computed: bool = False
    """Whether int32 arithmetic could have wrapped it, which an index that is in range rules out."""


def _narrower(dtype: torch.dtype) -> set[torch.dtype]:
    if dtype.is_floating_point:
        return {other for other in _FLOATS if other.itemsize < dtype.itemsize}
    fitting = {other for other in _INTEGERS if other.itemsize <= dtype.itemsize}
    return set() if dtype == torch.bool else fitting - {dtype}


def _held(dtype: torch.dtype) -> set[torch.dtype]:
    """The narrower dtypes all of whose values `dtype` has."""
    return {d for d in _narrower(dtype) if d.itemsize < dtype.itemsize or d == torch.bool}


def _holds(dtype: torch.dtype, number: Any) -> bool:
    if not isinstance(number, int | float):
        return not isinstance(number, torch.SymInt | torch.SymFloat)
    if dtype.is_floating_point:
        return number in (0, 1, -1)
    if dtype == torch.bool:
        return number in (0, 1)
    return bool(torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max)


def _is_among(x: torch.Tensor, arguments: Any) -> bool:
    return any(leaf is x for leaf in tree_leaves(arguments))


def _is_position(name: str, x: torch.Tensor, args: Any) -> bool:
    return name in _TAKES_POSITIONS and _is_among(x, args[_TAKES_POSITIONS[name] :][:1])


def _reads_values(name: str, x: torch.Tensor, args: Any, result: Any) -> bool:
    """False for a call that moves `x`, asks about it, or takes it as positions from 0 on."""
    if _is_position(name, x, args):
        return name.endswith("item") or name in ("cross_entropy", "nll_loss")
    computes = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result))
    return computes and (name in _CASTS or name not in _MOVES)


class NarrowerInputs(torch.overrides.TorchFunctionMode):
    def __init__(self, inputs: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self._candidates = {name: _narrower(x.dtype) for name, x in inputs.items()}
        self._allowed = {name: set(dtypes) for name, dtypes in self._candidates.items()}
        self._followers: dict[int, _Follower] = {}
        self._multiplied: set[str] = set()
        for name, x in inputs.items():
            self._follow(x, _Follower(x, frozenset([name])))

    def finish(self, result: Any) -> dict[str, list[str]]:
        """For each input, the names of the dtypes that it may be widened from."""
        for follower in self._find(result):
            self._keep(follower, set() if follower.is_computed else _held(follower.tensor.dtype))
        # PyTorch has no product of a narrower float and a weight, and so no result to differ from.
        allowed = self._allowed | {name: self._candidates[name] for name in self._multiplied}
        names = _INTEGERS | _FLOATS
        return {x: [names[d] for d in names if d in dtypes] for x, dtypes in allowed.items()}

    def _find(self, arguments: Any) -> list[_Follower]:
        return [self._followers[id(x)] for x in tree_leaves(arguments) if id(x) in self._followers]

    def _follow(self, result: Any, source: _Follower, is_computed: bool = False) -> None:
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.dtype == source.tensor.dtype:
                known = self._followers.get(id(x), source)
                is_computed |= known.is_computed or source.is_computed
                self._followers[id(x)] = _Follower(x, known.inputs | source.inputs, is_computed)

    def _keep(self, follower: _Follower, dtypes: set[torch.dtype]) -> None:
        for name in follower.inputs:
            self._allowed[name] &= dtypes

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (followers := self._find((args, kwargs))):
            return result
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name.split(".")[0]
        name = name[2:-2] if name.startswith("__") else name
        # An unsigned integer of the same width may be read as a negative one. Only a lookup that
        # refuses negative positions makes that an error.
        for follower in followers:
            if _reads_values(name, follower.tensor, args, result):
                self._keep(follower, _held(follower.tensor.dtype))
        others = tree_leaves((args[1:], kwargs))
        names_dtype = any(isinstance(x, torch.dtype | torch.Tensor) for x in others)
        if name in _CASTS and (names_dtype or name not in ("to", "type")):
            for follower in followers:
                if follower.is_computed or _is_among(follower.tensor, others):
                    self._keep(follower, set())
            if result is args[0]:
                # A cast that does nothing here would have given another tensor.
                result = torch.ops.aten.alias(result)
            for follower in self._find(others):
                self._follow(result, follower)
            return result
        for follower in followers:
            self._use(follower, name, args, kwargs or {}, result)
        return result

    def _use(self, follower: _Follower, name: str, args: Any, kwargs: Any, result: Any) -> None:
        x, leaves = follower.tensor, tree_leaves((args, kwargs))
        if _is_position(name, x, args):
            masks = {torch.bool, torch.uint8} if name.endswith("item") else {torch.bool}
            self._keep(follower, set(_INTEGERS) - masks)
            return
        if name == "setitem" or name in _ASKS_DTYPE:
            self._keep(follower, set())
        if not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(result)):
            return
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        # An operand without axes takes the other's dtype, and so does not promote it.
        partners = [y.dtype for y in tensors if id(y) not in self._followers and y.dim()]
        is_integer = not x.dtype.is_floating_point
        if name in _CONTRACTIONS and x.dtype in partners and not is_integer:
            self._multiplied |= follower.inputs
        elif name in _MOVES:
            if kwargs.get("dtype") is None and _is_among(x, args[:1]):
                self._follow(result, follower)
        elif not follower.is_computed and (
            (name in _ARITHMETIC and result.dtype in partners)
            or (name in _ARITHMETIC and is_integer and result.dtype.is_floating_point)
            or (name in ("sum", "cumsum") and is_integer)
        ):
            return
        elif name in _COMPARISONS | _FILLS and not follower.is_computed:
            fitting = {d for d in _narrower(x.dtype) if all(_holds(d, n) for n in leaves)}
            self._keep(follower, fitting if all(y is x or y.dim() for y in tensors) else set())
            self._follow(result if name in _FILLS else None, follower)
        else:
            self._keep(follower, {torch.int32} if name in _MODULAR and is_integer else set())
            self._follow(result, follower, is_computed=True)

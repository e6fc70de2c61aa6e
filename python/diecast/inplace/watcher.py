"""Records what each op of an eager call does with the model's tensors."""

import functools
import mmap
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from diecast.inplace import aten
from diecast.inplace.uses import (
    FLOATS,
    NARROW,
    Attention,
    Held,
    Kind,
    Reading,
    Site,
    Uses,
    is_within,
)
from diecast.inplace.views import Source, Sources

_COPIES = ("_to_copy", "clone")
_SOFTMAXES = ("_softmax", "exp", "exp_", "exp2")
_RECURRENCES = ("mkldnn_rnn_layer", "_cudnn_rnn", "miopen_rnn")


@functools.cache
def _is_model_code(filename: str) -> bool:
    path, pytorch = Path(filename), Path(torch.__file__).parent
    if path.is_relative_to(pytorch):
        return path.is_relative_to(pytorch / "nn") and path.name != "module.py"
    return not (path.is_relative_to(Path(__file__).parent) or path.name == "contextlib.py")


def _find_picked(name: str, args: Sequence[Any]) -> torch.Tensor | None:
    """The table, if the op copies whole entries of its first axis."""
    by_numbers = name == "index" and len(args[1]) == 1 and args[1][0].dtype != torch.bool
    picks = name in ("embedding", "_embedding_bag", "_embedding_bag_forward_only")
    picks = picks or by_numbers or (name == "index_select" and args[1] == 0)
    return args[0] if picks and args[0].dim() > 1 else None


def _find_factors(name: str, args: Sequence[Any]) -> list[tuple[torch.Tensor, Sequence[int]]]:
    """The operands of a product that may be weights, with the axes that it sums over."""
    if name == "convolution":
        is_transposed = args[6]
        return [(args[1], [0 if is_transposed else 1, *range(2, args[1].dim())])]
    if name in _RECURRENCES:
        return [(x, [1]) for x in aten.find_tensors(args[1:3]) if x.dim() == 2]
    if name not in aten.PRODUCTS:
        return []
    left, right = args[aten.PRODUCTS[name] :][:2]
    return [(left, [left.dim() - 1]), (right, [max(right.dim() - 2, 0)])]


class Watcher(TorchDispatchMode):
    def __init__(self, uses: Uses, tensors: Mapping[Held, torch.Tensor]) -> None:
        """`tensors` are those that the model has during the call."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.modules = ["."]
        """The paths of those that are running."""
        self.overwritten: dict[Held, torch.Tensor] = {}
        """The earlier values of parameters that the call has changed."""
        self._uses, self._caller = uses, id(sys._getframe(1))
        self._sources = Sources()
        self._products: WeakKeyDictionary[object, Reading] = WeakKeyDictionary()
        """The memory of each weight's product."""
        self._biases: WeakKeyDictionary[object, list[Reading]] = WeakKeyDictionary()
        """For the memory of each product that an op has read, the biases that the op added."""
        self._latest: Reading | None = None
        self._after_softmax: set[str] = set()
        for held, tensor in tensors.items():
            self._sources.add_own(held, tensor)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # Ops on tensors that were made in inference mode arrive whole.
        with self:
            result = func.decompose(*args, **kwargs)
        if result is not NotImplemented:
            return result
        operands = aten.find_tensors((args, kwargs))
        read = [(x, source) for x in operands for source in self._sources.find(x)]
        for tensor in aten.find_written(func, args, kwargs):
            self._keep_values(tensor)
        name = aten.get_name(func)
        is_view = aten.is_view(func)
        is_weightless = not is_view and any(source.held.tensor.is_meta for _, source in read)
        result = _run_on_shapes(func, args, kwargs) if is_weightless else func(*args, **kwargs)
        site = self._find_site()
        is_narrow = not is_view and any(
            x.dtype in NARROW for x in operands + aten.find_tensors(result)
        )
        self._uses.sites[site] = self._uses.sites.get(site, False) or is_narrow
        self._note_attention(name, site, is_on_weight=bool(read))
        count = len(self._uses.readings)
        if read and not is_view:
            self._note_uses(name, args, read, result, site)
        if not is_view and name != "add_":
            self._note_readers(operands, [*self._uses.readings][count:] if name == "add" else [])
        return result

    def _note_readers(self, operands: list[torch.Tensor], added: list[Reading]) -> None:
        """What is added to a product is its bias only if no other op reads that product."""
        biases = [reading for reading in added if reading.kind == "bias"]
        for memory in {x.untyped_storage() for x in operands}:
            if memory not in self._products:
                continue
            if memory not in self._biases:
                self._biases[memory] = biases
                continue
            for bias in (*self._biases[memory], *biases):
                self._uses.readings.pop(bias, None)
                self._uses.add(replace(bias, kind="other", weight=None))

    def _keep_values(self, written: torch.Tensor) -> None:
        for source in self._sources.find(written):
            held = source.held
            is_own = written.untyped_storage() is held.tensor.untyped_storage()
            if is_own and held not in self.overwritten:
                self.overwritten[held] = held.tensor.detach().clone()

    def _find_site(self) -> Site:
        names = []
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if id(frame) == self._caller:
                break
            if frame.f_code.co_name.isidentifier() and _is_model_code(frame.f_code.co_filename):
                names.append(frame.f_code.co_name)
        return Site(self.modules[-1], tuple(dict.fromkeys(reversed(names))))

    def _note_attention(self, name: str, site: Site, is_on_weight: bool) -> None:
        # Where scaled_dot_product_attention has no kernel, it has a softmax of its own.
        if aten.is_fused_attention(name) or name == "_safe_softmax":
            self._uses.attentions.setdefault(site.module, Attention(False, self._latest))
        elif name in _SOFTMAXES:
            self._after_softmax.add(site.module)
        elif name in aten.PRODUCTS:
            # A softmax may be a module of its own.
            ran = any(is_within(path, site.module) for path in self._after_softmax)
            self._after_softmax.clear()
            if ran and not is_on_weight:
                self._uses.attentions[site.module] = Attention(True, self._latest)

    def _add(self, source: Source, kind: Kind, site: Site, **more: Any) -> Reading:
        dtype = more.pop("dtype", source.held.tensor.dtype)
        return self._uses.add(Reading(source.held, kind, site, dtype, **more))

    def _note_uses(
        self,
        name: str,
        args: Sequence[Any],
        read: list[tuple[torch.Tensor, Source]],
        result: Any,
        site: Site,
    ) -> None:
        read = [(x, source) for x, source in read if x.dtype in FLOATS.values()]
        results = [x for x in aten.find_tensors(result) if x.dtype in FLOATS.values()]
        if name.startswith("new_") or name.endswith("_like"):
            return
        table = _find_picked(name, args)
        if name in _COPIES or (table is not None and table.dim() == 3):
            for view, source in read if results else ():
                self._sources.add_copy(source, view, results[0])
            return
        product = self._note_factors(name, args, site)
        if product and results:
            self._products[results[0].untyped_storage()] = self._latest = product
        factors = [x for x, _ in _find_factors(name, args)]
        if name in ("add", "add_"):
            sums = (self._products.get(x.untyped_storage()) for x in aten.find_tensors(args))
            product = next(filter(None, sums), None)
        for view, source in read:
            if source.is_computed or any(view is x for x in factors):
                continue
            if view is table:
                self._add(source, "embedding", site)
            elif product:
                self._add(source, "bias", site, weight=product)
            else:
                self._add(source, "other", site)
        self._note_computed(args, read, results if table is None and not factors else [])

    def _note_factors(self, name: str, args: Sequence[Any], site: Site) -> Reading | None:
        product = None
        for view, axes in _find_factors(name, args):
            for source in self._sources.find(view) if view.dtype in FLOATS.values() else ():
                if source.is_computed:
                    self._add(source, "other", site, summed=(source.held.tensor.dim() - 1,))
                elif summed := source.trace_axes(view, axes) or _find_single(source):
                    more = {"summed": summed, "is_convolution": name == "convolution"}
                    product = self._add(source, "weight", site, dtype=view.dtype, **more)
                else:
                    self._add(source, "other", site)
        return product

    def _note_computed(
        self, args: Sequence[Any], read: list[tuple[torch.Tensor, Source]], results: list[Any]
    ) -> None:
        """Follows a matrix through arithmetic with no activation, so that a miss is warned of."""
        floats = [x for x in aten.find_tensors(args) if x.is_floating_point() and x.dim()]
        if not results or self._sources.find(results[0]):
            return
        if all(any(x is view for view, _ in read) for x in floats):
            for source in {source.held: source for _, source in read}.values():
                if source.held.tensor.dim() > 1:
                    self._sources.add_computed(source, results[0])


def _find_single(source: Source) -> tuple[int, ...]:
    """A sum of one term runs along no axis that strides can tell."""
    return tuple(axis for axis, size in enumerate(source.held.tensor.shape) if size == 1)[-1:]


def _run_on_shapes(func: Any, args: Any, kwargs: Any) -> Any:
    """Gives zeros in place of a result that depends on weights with no values."""
    if torch.Tag.data_dependent_output in func.tags or func._schema.is_mutable:
        return func(*args, **kwargs)
    shapes = pytree.tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
    try:
        result = func(*shapes[0], **{k: v for k, v in shapes[1].items() if k != "device"})
    except RuntimeError:
        # The op has no form for the meta device, or a stricter one.
        return func(*args, **kwargs)
    return pytree.tree_map_only(torch.Tensor, make_zeros, result)


def make_zeros(tensor: torch.Tensor) -> torch.Tensor:
    """Zeros on the CPU with the shape and dtype of `tensor`, in pages that cost nothing unread."""
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    memory = mmap.mmap(-1, tensor.numel() * tensor.itemsize, flags=mmap.MAP_PRIVATE)
    return torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape).detach()

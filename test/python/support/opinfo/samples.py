"""PyTorch's OpInfo samples, and what PyTorch computes for each."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}
OPS = {op.full_name: op for op in op_db}

_UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided"}
_UNINITIALISED |= {"new_empty", "new_empty_strided"}
# Moving these samples' inputs by half a unit in the last place moves the fp64 result by up to 0.065
# in 1600. PyTorch is 0.012 off, and Diecast 0.044.
_ILL_CONDITIONED = {("nn.functional.multi_head_attention_forward", f"fp32#{n}") for n in (126, 174)}
_DATA_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# This has such a tag for its boolean masks alone.
_INDEXING = {torch.ops.aten.index.Tensor}


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.ops = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.ops.add(op)
        return op(*args, **(kwargs or {}))


def _widened(leaf):
    if torch.is_tensor(leaf):
        return leaf.double() if leaf.is_floating_point() else leaf
    return torch.float64 if isinstance(leaf, torch.dtype) and leaf.is_floating_point else leaf


def _copies(leaves):
    return [leaf.clone() if torch.is_tensor(leaf) else leaf for leaf in leaves]


@dataclass(eq=False)
class Sample:
    """One call of an op. `leaves` are its arguments, flattened."""

    op: str
    label: str
    leaves: list[Any]
    structure: pytree.TreeSpec
    expected: Any = None
    kernels: set[Any] = field(default_factory=set)
    """The ATen ops that PyTorch ran for it."""

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if torch.is_tensor(leaf)]

    @property
    def reads_data(self):
        """Whether Python or a shape saw a tensor's values, which will likely stop a trace."""
        return any(_DATA_TAGS.intersection(op.tags) for op in self.kernels - _INDEXING)

    def _call(self, leaves):
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return OPS[self.op].op(*args, **kwargs)

    def _result(self, leaves):
        """What is compared."""
        return self._call(leaves)

    def __call__(self, tensors):
        given = iter(tensors)
        return self._call([next(given) if torch.is_tensor(x) else x for x in self.leaves])

    def __str__(self):
        def brief(x):
            return f"{str(x.dtype)[6:]}{list(x.shape)}" if torch.is_tensor(x) else x

        args, kwargs = pytree.tree_unflatten(list(map(brief, self.leaves)), self.structure)
        return f"{self.op} {self.label} {args} {kwargs or ''}".replace("'", "").strip()

    def run_in_pytorch(self):
        """Fills in `expected` and `kernels`, and returns a reason if no result can be compared."""
        if self.op in _UNINITIALISED:
            return "the result is uninitialised memory"
        if (self.op, self.label) in _ILL_CONDITIONED:
            return "its softmax magnifies one rounding past the tolerance"
        try:
            self.expected = self._result(_copies(self.leaves))
            # Some ops take another path while they are watched, so this run gives no result.
            with _Recording() as recording:
                self._call(_copies(self.leaves))
        except Exception:
            return "PyTorch itself raises an error on a CPU"
        self.kernels = recording.ops
        return "the order of equal elements is unspecified" if self._reorders_ties() else None

    def _reorders_ties(self):
        """Whether PyTorch used its freedom to order equal elements unlike a stable sort."""
        if self.op not in ("sort", "argsort", "topk"):
            return False
        (x, *args), kwargs = pytree.tree_unflatten(self.leaves, self.structure)
        found = pytree.tree_leaves(self._call(_copies(self.leaves)))[-1]
        if x.dim() == 0 or kwargs.get("stable"):
            return False
        if self.op == "topk":
            k, axis, largest = (*args, *(-1, True)[len(args) - 1 :])[:3]
            stable = x.argsort(dim=axis, descending=largest, stable=True).narrow(axis, 0, k)
        else:
            options = dict(zip(("dim", "descending"), args, strict=False)) | kwargs
            stable = x.argsort(**options | {"stable": True})
        return not torch.equal(found, stable)

    def in_fp64(self):
        """The result with every float argument widened. PyTorch's own, if it has no such kernel."""
        try:
            return self._result([_widened(leaf) for leaf in _copies(self.leaves)])
        except RuntimeError:
            return self.expected


def samples_of(name):
    """Each op has a seed of its own, so its samples are the same whichever ops are run."""
    op = OPS[name]
    for short, dtype in DTYPES.items():
        if dtype not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(zlib.crc32(name.encode()))
        inputs = list(op.sample_inputs("cpu", dtype))
        for number, each in enumerate(inputs):
            leaves, structure = pytree.tree_flatten(((each.input, *each.args), each.kwargs))
            yield Sample(name, f"{short}#{number}", leaves, structure)

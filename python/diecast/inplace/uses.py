"""What a model does with its tensors, in the terms that a policy selects by."""

from dataclasses import dataclass, field
from typing import Literal

import torch

from diecast.errors import CompileError

FLOATS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
"""The dtypes that rules change, by their names in a report."""
NARROW = (torch.bfloat16, torch.float16)

Kind = Literal["weight", "embedding", "bias", "other"]


@dataclass(frozen=True)
class Site:
    """Where an op runs."""

    module: str
    """A path, which is `.` for the root."""
    functions: tuple[str, ...] = ()


@dataclass(eq=False)
class Held:
    """A parameter or buffer."""

    tensor: torch.Tensor
    names: list[str]
    is_buffer: bool
    objects: list[torch.Tensor]
    """The tensor, and any others that are tied to it through their memory."""


@dataclass(frozen=True)
class Reading:
    """One use of a tensor."""

    held: Held
    kind: Kind
    site: Site
    dtype: torch.dtype
    """The one that the model's own code reads it in."""
    summed: tuple[int, ...] = ()
    """The axes that a product sums over. A use of kind `other` has them if a factor is computed
    from the tensor."""
    is_convolution: bool = False
    weight: "Reading | None" = None
    """For a bias, the use whose result it is added to."""


@dataclass(frozen=True)
class Attention:
    is_spelt_out: bool
    """Whether it is two products and a softmax, and not `scaled_dot_product_attention`."""
    projection: Reading | None
    """The latest weight's use before it."""


@dataclass
class Uses:
    tensors: list[Held]
    readings: dict[Reading, None] = field(default_factory=dict)
    """A set, in the order in which they run."""
    sites: dict[Site, bool] = field(default_factory=dict)
    """Whether an op there reads or gives bf16 or fp16."""
    attentions: dict[str, Attention] = field(default_factory=dict)
    """Those of the example call, by the module that runs them."""
    called: set[str] = field(default_factory=set)
    """The modules that the example call ran. It is empty if there was none."""
    unknown: list[Held] = field(default_factory=list)
    """Matrices that the call did not reach, in modules whose types tell nothing of them."""

    def add(self, reading: Reading) -> Reading:
        self.readings[reading] = None
        return reading


def name_module(path: str) -> str:
    return path or "."


def is_within(path: str, outer: str) -> bool:
    return outer in (".", path) or path.startswith(f"{outer}.")


def _identify(tensor: torch.Tensor) -> object:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or not tensor.data_ptr():
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def list_tensors(model: torch.nn.Module) -> list[Held]:
    held: dict[object, Held] = {}
    parameters = model.named_parameters(remove_duplicate=False)
    buffers = model.named_buffers(remove_duplicate=False)
    for is_buffer, items in ((False, parameters), (True, buffers)):
        for name, tensor in items:
            if torch.nn.parameter.is_lazy(tensor):
                raise CompileError(f"'{name}' is lazy, and has no shape yet; call the model first")
            entry = held.setdefault(_identify(tensor), Held(tensor, [], is_buffer, []))
            entry.names.append(name)
            if not any(tensor is other for other in entry.objects):
                entry.objects.append(tensor)
    return list(held.values())


def replace(model: torch.nn.Module, held: Held, tensor: torch.Tensor) -> None:
    """Puts `tensor` under each of the names."""
    for name in held.names:
        path, _, leaf = name.rpartition(".")
        module = model.get_submodule(path)
        table: dict[str, object] = module._parameters  # type: ignore[assignment]
        (table if leaf in table else module._buffers)[leaf] = tensor

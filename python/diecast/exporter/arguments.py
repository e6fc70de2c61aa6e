"""Decides the exported function's arguments: inputs, then parameters and buffers."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from diecast.exporter.names import name_leaves
from diecast.exporter.origin import strip_root
from diecast.exporter.spelling import array, string, tensor_type
from diecast.exporter.tensor import Spec

_LARGEST_DEFAULT_BYTES = 1 << 20


@dataclass
class Argument:
    role: str
    """"input", "state", "param" or "buffer"."""
    names: list[str]
    """A tied tensor has several; the first is its name in the weights file."""
    spec: Spec
    data: torch.Tensor | None = None
    placeholders: list[str] = field(default_factory=list)
    trainable: bool = False
    """Whether it wants a gradient."""
    differentiated: list[str] = field(default_factory=list)
    """The placeholders that pass one on. A frozen parameter may share a trainable one's memory."""
    requires_grad: bool = False
    """Of an input: whether its example does."""
    default: torch.Tensor | None = None
    """The values of a buffer that the model's own checkpoints leave out."""
    other_types: list[str] | None = None
    """The dtypes that an input may be widened from."""

    def attributes(self) -> str:
        text = f"diecast.{self.role} = {string(self.names[0])}"
        if len(self.names) > 1:
            text += f", diecast.aliases = {array(map(string, self.names[1:]))}"
        if self.default is not None:
            text += f", diecast.value = {_spell_values(self.default)}"
        return f"{{{text}}}"


def other_types(arguments: Sequence[Argument]) -> str:
    """The module's attribute that says which dtypes each input may be widened from."""
    entries = (
        f"{string(a.names[0])} = {array(map(string, a.other_types))}"
        for a in arguments
        if a.other_types is not None
    )
    return f"diecast.other_types = {{{', '.join(entries)}}}"


def _spell_values(data: torch.Tensor) -> str:
    spelled_type = tensor_type(data.shape, data.dtype)
    if data.dtype == torch.bool:
        return f"dense<{str(data.tolist()).lower()}> : {spelled_type}"
    raw = data.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    return f'dense<"0x{raw.hex().upper()}"> : {spelled_type}'


def add_defaults(model: torch.nn.Module, arguments: list[Argument]) -> None:
    """Puts small unsaved buffers, such as RoPE's frequencies, into the IR."""
    saved = model.state_dict().keys()
    for argument in arguments:
        if argument.role == "buffer" and argument.data is not None:
            is_small = 0 < argument.data.nbytes <= _LARGEST_DEFAULT_BYTES
            if is_small and saved.isdisjoint(argument.names):
                argument.default = argument.data


def _inputs(model: torch.nn.Module, program: ExportedProgram) -> list[Argument]:
    nodes = program.graph.find_nodes(op="placeholder")
    given = [
        node
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]
    args, kwargs = pytree.tree_unflatten(given, program.call_spec.in_spec)
    roles = dict.fromkeys(program.graph_signature.user_inputs_to_mutate.values(), "state")
    return [
        Argument(
            roles.get(node.name, "input"),
            [name],
            Spec.of(node.meta["val"]),
            placeholders=[node.name],
        )
        for name, node in name_leaves(model, args, kwargs).items()
        if isinstance(node.meta.get("val"), torch.Tensor)
    ]


def _identity(tensor: torch.Tensor) -> object:
    """Equal for tensors that are the same view of the same memory, as tied weights are."""
    if tensor.numel() == 0:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def collect_arguments(
    model: torch.nn.Module, program: ExportedProgram, root: str
) -> tuple[list[Argument], dict[str, torch.Tensor]]:
    """Returns the arguments, and by placeholder the literals that the model's code spells out."""
    state: dict[object, Argument] = {}
    by_name: dict[str, Argument] = {}

    def add(role: str, name: str, tensor: torch.Tensor) -> None:
        if role == "buffer" and tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        fresh = Argument(role, [], Spec.of(tensor), tensor)
        by_name[name] = state.setdefault(_identity(tensor), fresh)
        by_name[name].names.append(strip_root(name, root))

    trainable = set()
    for name, parameter in model.named_parameters(remove_duplicate=False):
        add("param", name, parameter)
        if parameter.requires_grad:
            by_name[name].trainable = True
            trainable.add(name)
    for name, buffer in model.named_buffers(remove_duplicate=False):
        add("buffer", name, buffer)

    literals: dict[str, torch.Tensor] = {}
    for spec in program.graph_signature.input_specs:
        if spec.target is None:
            continue
        if spec.target not in by_name:
            constant = program.constants[spec.target]
            known = state.get(_identity(constant))
            if known and known.role == "param":
                # This is a parameter's `detach()`, which has its values and passes no gradient.
                known.placeholders.append(spec.arg.name)
                continue
            if spec.target.rpartition(".")[2].startswith("lifted_tensor_"):
                literals[spec.arg.name] = constant
                continue
            add("buffer", spec.target, constant)
        by_name[spec.target].placeholders.append(spec.arg.name)
        if spec.target in trainable:
            by_name[spec.target].differentiated.append(spec.arg.name)
    return [*_inputs(model, program), *state.values()], literals

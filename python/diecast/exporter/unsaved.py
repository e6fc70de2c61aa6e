"""Finds the values of a meta model's buffers that no checkpoint holds, as RoPE's frequencies."""

import copy
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from diecast.compiled.outline import build_from_config
from diecast.errors import ExportError
from diecast.exporter.arguments import Argument

# What a library's whole models have, and their layers lack.
_MODEL_METHODS = {"transformers": "from_pretrained", "diffusers": "from_config"}


def _build_again(model: Any) -> torch.nn.Module | None:
    """Builds a library's model from its config, with real buffers and no parameter's memory."""
    thread = threading.get_ident()

    def to_meta(_: Any, __: str, parameter: Any) -> Any:
        if parameter is None or parameter.is_meta or threading.get_ident() != thread:
            return None
        return torch.nn.Parameter(parameter.detach().to("meta"), parameter.requires_grad)

    library = type(model).__module__.partition(".")[0]
    if library not in _MODEL_METHODS or not hasattr(type(model), _MODEL_METHODS[library]):
        return None
    with (
        torch.nn.modules.module.register_module_parameter_registration_hook(to_meta),
        torch.device("cpu"),
        torch.random.fork_rng([]),
    ):
        if library == "diffusers":
            return build_from_config(type(model), model.config)  # type: ignore[no-any-return]
        return type(model)(copy.deepcopy(model.config))  # type: ignore[no-any-return]


def _compute_buffers(module: torch.nn.Module, prefix: str = "") -> dict[str, torch.Tensor]:
    """Those of the outermost parts of `module` that can be built again."""
    if (built := _build_again(module)) is not None:
        found = built.named_buffers(remove_duplicate=False)
        return {prefix + name: x for name, x in found if not x.is_meta}
    parts = (_compute_buffers(part, f"{prefix}{name}.") for name, part in module.named_children())
    return {name: x for part in parts for name, x in part.items()}


def add_unsaved(
    model: torch.nn.Module,
    arguments: Sequence[Argument],
    metas: Mapping[torch.Tensor, torch.Tensor],
) -> None:
    """Puts those values into the IR. A buffer that stays without them must be in the checkpoint.

    `metas` are the model's tensors on the meta device, by the stand-ins that were traced.
    """
    saved = model.state_dict().keys()
    unsaved = [
        (a, metas.get(a.data, a.data))
        for a in arguments
        if a.role == "buffer" and a.data is not None and saved.isdisjoint(a.names)
    ]
    try:
        computed = _compute_buffers(model) if any(x.is_meta for _, x in unsaved) else {}
    except Exception as error:
        raise ExportError(
            f"can't compute the model's buffers from its config: {error}; build it under "
            "accelerate.init_empty_weights(), which leaves buffers on the CPU"
        ) from error
    for argument, data in unsaved:
        values = computed.get(argument.names[0]) if data.is_meta else data
        if values is not None and values.shape == data.shape and values.numel():
            argument.default = values.to(data.dtype)

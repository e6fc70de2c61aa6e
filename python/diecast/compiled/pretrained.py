"""`save_pretrained` of a transformers or PEFT model that trains, for `Trainer`'s checkpoints."""

import warnings
from collections.abc import Mapping
from typing import Any

import safetensors
import torch

from diecast._temporary import temporary_folder
from diecast.compiled.outline import comes_from
from diecast.errors import DiecastWarning, RunError


def is_pretrained(model: torch.nn.Module) -> bool:
    return comes_from("transformers", model) and hasattr(model, "save_pretrained")


def _read_frozen(fast: Any) -> dict[str, torch.Tensor]:
    """The frozen weights that the module holds in the original's own dtype, or a wider one."""
    state = fast._diecast
    trainable = {name for master in state.masters for name in master.names}
    keys = {k: x for k, x in state.session.keys.items() if x.name and x.name not in trainable}
    if not keys:
        return {}
    tensors = {}
    with temporary_folder() as folder:
        state.session.save_weights(path := folder / "weights.safetensors")
        if state.session.stats()["rank"]:
            return {}
        with safetensors.safe_open(path, "pt") as file:
            saved = set(file.keys())
            for name, dtype in {x.name: x.dtype for x in keys.values() if x.name in saved}.items():
                x = file.get_tensor(name)
                wanted = getattr(torch, dtype) if dtype else x.dtype
                if x.dtype == wanted or (x.is_floating_point() and x.itemsize > wanted.itemsize):
                    tensors[name] = x.to(wanted, copy=True)
    return {key: tensors[x.name] for key, x in keys.items() if x.name in tensors}


def _is_adapter(model: torch.nn.Module) -> bool:
    return comes_from("peft", model) or getattr(model, "_hf_peft_config_loaded", False)


def gather_weights(fast: Any) -> dict[str, torch.Tensor]:
    """What a checkpoint holds. Every rank must call it, and the first one gets all of it."""
    state = fast._diecast
    with state.lock:
        frozen = {} if _is_adapter(state.interface.outline.model) else _read_frozen(fast)
    return frozen | dict(fast.full_state_dict())


def save_pretrained(
    fast: Any,
    /,
    save_directory: Any,
    *,
    state_dict: Mapping[str, torch.Tensor] | None = None,
    **options: Any,
) -> None:
    """The original's method, with the module's weights unless a `state_dict` is given."""
    state, model = fast._diecast, fast._diecast.interface.outline.model
    if state_dict is None:
        if fast.stats()["ranks"] > 1:
            raise RunError(
                "a rank has only its own rows; call full_state_dict() on every rank, and pass the "
                "result as state_dict="
            )
        state_dict = gather_weights(fast)
    absent = [key for key in state.session.keys if key not in state_dict]
    if absent and not _is_adapter(model):
        warnings.warn(
            f"the checkpoint lacks {len(absent)} of the model's frozen tensors, such as "
            f"'{absent[0]}', of which the module has no exact values; load it over the original's",
            DiecastWarning,
            stacklevel=2,
        )
    model.save_pretrained(save_directory, state_dict=dict(state_dict), **options)

"""Puts Stored tensors in the places of a model's parameters and buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from diecast.inplace import moving, stored
from diecast.inplace.decisions import Decision
from diecast.inplace.held import Held, Window, align


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)


def _identity(tensor: Tensor, decision: Decision) -> Hashable:
    """Equal for two tensors that are tied through their memory, as by `a.data = b.data`."""
    if type(tensor) not in (Tensor, nn.Parameter) or not tensor.data_ptr():
        return id(tensor)
    place = (tensor.device, tensor.data_ptr(), tensor.dtype, Window.of(tensor))
    return place, replace(decision, name="")


def _local(tensor: Any) -> Any:
    """Under FSDP2, a parameter is a DTensor around this rank's rows."""
    return getattr(tensor, "_local_tensor", tensor)


def _encode_like(old: stored.Stored, new: Any) -> Tensor:
    held, local = old.held, _local(new)
    values = local.decode(torch.float32) if isinstance(local, stored.Stored) else local.detach()
    encoding = held.decision.storage
    parts = values.shape, held.dtype, encoding, held.decision
    encoded: Tensor = stored.Stored.from_planes(held.encode(values, encoding), *parts)
    if local is not new:
        encoded = type(new).from_local(
            encoded, new.device_mesh, new.placements, shape=new.shape, stride=new.stride()
        )
    return encoded


def _encode_assigned(
    module: nn.Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """`load_state_dict(assign=True)` would otherwise put plain tensors back."""
    if not metadata.get("assign_to_params_buffers"):
        return
    for name, old in _own_tensors(module):
        new = state.get(prefix + name)
        if isinstance(new, Tensor) and new.shape == old.shape:
            is_encoded = isinstance(_local(old), stored.Stored)
            state[prefix + name] = _encode_like(_local(old), new) if is_encoded else align(new)


def _mark_state(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    for name, own in _own_tensors(module):
        value = _local(state.get(prefix + name))
        if isinstance(value, stored.Stored) and value is not _local(own):
            value.is_state = True


def _has_stored(module: nn.Module) -> bool:
    return any(isinstance(each, stored.Stored) for each in module.parameters())


def _prepare(module: nn.Module, is_root: bool) -> None:
    is_owner = any(isinstance(each, stored.Stored) for _, each in _own_tensors(module))
    if is_owner and _mark_state not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(_mark_state)  # type: ignore[no-untyped-call]
        module.register_load_state_dict_pre_hook(_encode_assigned)  # type: ignore[no-untyped-call]
    if is_owner or (is_root and _has_stored(module)):
        vars(module)["_apply"] = moving.Mover(module)
    if isinstance(module, nn.TransformerEncoder) and _has_stored(module):
        # It would judge by its first layer alone whether all can take nested tensors.
        module.use_nested_tensor = False


def _replace(old: Tensor, held: Held, places: list[tuple[nn.Module, str]]) -> None:
    """The new tensor takes over the attributes, the gradient and the hooks of the old one."""
    new: Tensor = stored.Stored(held)
    if isinstance(old, nn.Parameter):
        new = nn.Parameter(new, requires_grad=False)
    vars(new).update(old.attributes() if isinstance(old, stored.Stored) else vars(old))
    requires_grad = old.requires_grad and not held.decision.frozen
    gradient = old.grad if requires_grad and old.is_leaf else None
    hooks, later_hooks = old._backward_hooks, old._post_accumulate_grad_hooks
    try:
        # The object stays, so optimisers and other holders follow, and its memory goes.
        torch.utils.swap_tensors(old, new)  # type: ignore[no-untyped-call]
        new = old
    except RuntimeError:
        # A view or a weak reference holds on to the old tensor.
        for module, name in places:
            setattr(module, name, new)
    moving.restore_hooks(new, hooks, later_hooks)
    new.requires_grad_(requires_grad)
    new.grad = gradient


def install(model: nn.Module, decisions: Mapping[Tensor, Decision]) -> None:
    places: dict[int, list[tuple[nn.Module, str]]] = {}
    for module in model.modules():
        for name, tensor in _own_tensors(module):
            places.setdefault(id(tensor), []).append((module, name))
    # An address tells tensors apart only until the first one is freed.
    identities = [_identity(tensor, decision) for tensor, decision in decisions.items()]
    encoded: dict[Hashable, Held] = {}
    for (old, decision), identity in zip(decisions.items(), identities, strict=True):
        with torch.inference_mode(False), torch.no_grad():
            if identity not in encoded:
                encoded[identity] = stored.Stored.encode(old, decision).held
            _replace(old, encoded[identity], places.get(id(old), []))
    for module in model.modules():
        _prepare(module, is_root=module is model)

"""Puts Stored tensors in the places of a model's parameters and buffers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from diecast.inplace import stored
from diecast.inplace.decisions import Decision
from diecast.inplace.held import Held, Window


def _own_tensors(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    yield from module.named_parameters(recurse=False, remove_duplicate=False)
    yield from module.named_buffers(recurse=False, remove_duplicate=False)


def _identity(tensor: Tensor, decision: Decision) -> Hashable:
    """Equal for two tensors that are tied through their memory, as by `a.data = b.data`."""
    if type(tensor) not in (Tensor, nn.Parameter) or not tensor.data_ptr():
        return id(tensor)
    place = (tensor.device, tensor.data_ptr(), tensor.dtype, Window.of(tensor))
    return place, replace(decision, name="")


def _encode_assigned(
    module: nn.Module, state: dict[str, Any], prefix: str, metadata: dict[str, Any], *_: Any
) -> None:
    """`load_state_dict(assign=True)` would otherwise put plain tensors back."""
    if not metadata.get("assign_to_params_buffers"):
        return
    for name, old in _own_tensors(module):
        new = state.get(prefix + name)
        if isinstance(old, stored.Stored) and isinstance(new, Tensor) and new.shape == old.shape:
            planes = old.held.encode(new.detach().to(torch.float32), old.encoding)
            state[prefix + name] = stored.Stored(old.held.like(planes, old.shape))


def _take_over(old: Tensor, new: Tensor) -> None:
    """Gives `new` the attributes, gradient and hooks of `old`."""
    vars(new).update(old.attributes() if isinstance(old, stored.Stored) else vars(old))
    if new.requires_grad:
        new.grad = old.grad
        for hook in (old._backward_hooks or {}).values():
            new.register_hook(hook)  # type: ignore[no-untyped-call]
        for hook in (old._post_accumulate_grad_hooks or {}).values():
            new.register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]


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
            new: Tensor = stored.Stored(encoded[identity])
            if isinstance(old, nn.Parameter):
                new = nn.Parameter(new, old.requires_grad and not decision.frozen)
            _take_over(old, new)
            try:
                # The object stays, so optimisers and other holders follow, and its memory goes.
                torch.utils.swap_tensors(old, new)
                new = old
            except RuntimeError:
                # A view or a weak reference holds on to the old tensor.
                for module, name in places.get(id(old), ()):
                    setattr(module, name, new)
        for module, _ in places.get(id(old), ()):
            hooks = module._load_state_dict_pre_hooks.values()
            if all(getattr(hook, "hook", None) is not _encode_assigned for hook in hooks):
                module.register_load_state_dict_pre_hook(_encode_assigned)  # type: ignore[no-untyped-call]

"""Tells how a tensor is used from the type of the module that holds it."""

import re

import torch
from torch import nn

from diecast.inplace.uses import FLOATS, NARROW, Held, Kind, Reading, Site, Uses, name_module

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_ROUTER = re.compile(r".*(Router|TopKGating|Mo[eE].*Gate)")
_ADDED = re.compile(r"embed|token|table|pos")
"""In the names of matrices that are added to activations."""


def _is_named(module: nn.Module, pattern: str | re.Pattern[str]) -> bool:
    return any(re.fullmatch(pattern, base.__name__) for base in type(module).__mro__)


def _find_expert_axis(module: nn.Module, leaf: str) -> int | None:
    """transformers has stacks both as [experts, out, in] and as [experts, in, out]."""
    if hasattr(module, "is_transposed"):
        return 1 if module.is_transposed else 2
    if leaf == "weight" and _is_named(module, ".*ParallelExperts"):
        return 2
    # One of these gives twice as many features as the other takes.
    up, down = (module._parameters.get(name) for name in ("gate_up_proj", "down_proj"))
    if up is None or down is None:
        return None
    fits = [axis for axis in (1, 2) if up.shape[3 - axis] == 2 * down.shape[axis]]
    return fits[0] if len(fits) == 1 else None


def _find_summed(module: nn.Module, leaf: str, rank: int) -> tuple[int, ...]:
    """The axes that the module's product sums over, or none if the tensor is no known weight."""
    if leaf == "weight" and isinstance(module, _CONVOLUTIONS):
        return tuple(range(1, rank))
    if leaf == "weight" and isinstance(module, _TRANSPOSED):
        return (0, *range(2, rank))
    if rank == 3 and _is_named(module, ".*Experts?"):
        axis = _find_expert_axis(module, leaf)
        return () if axis is None else (axis,)
    if rank != 2:
        return ()
    if isinstance(module, nn.MultiheadAttention | nn.RNNBase | nn.RNNCellBase):
        return (1,)
    if leaf == "weight" and _is_named(module, "Conv1D"):
        return (0,)
    is_linear = isinstance(module, nn.Linear) or _is_named(module, _ROUTER)
    return (1,) if leaf == "weight" and is_linear else ()


def _is_table(module: nn.Module, leaf: str, rank: int) -> bool:
    if leaf == "weight" and isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return True
    return rank == 2 and leaf.endswith("_bias") and _is_named(module, ".*Experts")


def _find_weight(module: nn.Module, leaf: str) -> str:
    """The name of the weight that a bias of this name would belong to."""
    if leaf == "in_proj_bias" and module._parameters.get("in_proj_weight") is None:
        return "q_proj_weight"
    return leaf.replace("bias", "weight") if "bias" in leaf else ""


def _read_module(module: nn.Module, site: Site, held: dict[int, Held]) -> dict[str, Reading]:
    own = {**module._parameters, **module._buffers}
    tensors = {n: held[id(x)] for n, x in own.items() if x is not None}
    readings: dict[str, Reading] = {}
    for leaf, each in sorted(tensors.items(), key=lambda item: "bias" in item[0]):
        tensor = each.tensor
        if tensor.dtype not in FLOATS.values():
            continue
        summed = _find_summed(module, leaf, tensor.dim())
        weight = readings.get(_find_weight(module, leaf))
        kind: Kind = "weight" if summed else "other"
        if _is_table(module, leaf, tensor.dim()):
            kind = "embedding"
        elif weight and weight.kind == "weight" and tensor.dim() == 1:
            kind = "bias"
        convolves = bool(summed) and isinstance(module, _CONVOLUTIONS + _TRANSPOSED)
        weight = weight if kind == "bias" else None
        readings[leaf] = Reading(each, kind, site, tensor.dtype, summed, convolves, weight)
    return readings


def is_attention(module: nn.Module) -> bool:
    return _is_named(module, r".*(Attention|Attn|MHA)\d*")


def _could_be_weight(tensor: torch.Tensor, leaf: str) -> bool:
    return sum(extent > 1 for extent in tensor.shape) > 1 and not _ADDED.search(leaf)


def add_from_types(model: nn.Module, uses: Uses) -> None:
    """Adds the uses and sites that the example call, if there was one, has not shown."""
    held = {id(tensor): each for each in uses.tensors for tensor in each.objects}
    seen = {(reading.held, reading.kind) for reading in uses.readings}
    reached = {each for each, _ in seen}
    is_narrow = any(each.tensor.dtype in NARROW for each in uses.tensors)
    sites = {Site(name_module(path)): module for path, module in model.named_modules()}
    found = {site: _read_module(module, site, held) for site, module in sites.items()}
    known = {x.held for own in found.values() for x in own.values() if x.kind != "other"}
    for site, readings in found.items():
        has_run = site.module in uses.called
        uses.sites.setdefault(site, is_narrow and not has_run)
        for leaf, reading in readings.items():
            each = reading.held
            # A module may only hold a tensor, as BERT's head holds the bias of its decoder.
            if reading.kind == "other" and each in known:
                continue
            # The call may have reached an embedding, and not the head that is tied to it.
            is_news = not has_run and len(each.names) > 1 and (each, reading.kind) not in seen
            if each in reached and not is_news:
                continue
            if reading.weight:
                uses.add(reading.weight)
            is_unknown = reading.kind == "other" and not each.is_buffer
            # If its module ran without it, as without a mask token, nothing shows a use.
            if not (is_unknown and has_run):
                uses.add(reading)
            if is_unknown and _could_be_weight(each.tensor, leaf):
                uses.unknown.append(each)

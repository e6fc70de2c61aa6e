"""Turns the tensors of a PEFT model into those of the plain model that computes the same."""

import copy
import re
import sys
from collections.abc import Mapping
from typing import Any

import torch

from diecast.errors import TransferError
from diecast.transfer._manifest import Manifest


def _copy_layer(layer: Any, path: str, tensors: Mapping[str, torch.Tensor]) -> Any:
    """A copy with the values in `tensors`, which may be a compiled trainer's."""
    distributed = sys.modules.get("torch.distributed.tensor")
    copies: dict[int, Any] = {}
    for name, parameter in layer.named_parameters():
        value = tensors.get(path + name, parameter).detach()
        if distributed and isinstance(value, distributed.DTensor):
            value = value.full_tensor()
        if value.shape != parameter.shape:
            raise TransferError(
                f"expected all of '{path}{name}' to merge its adapter, found {[*value.shape]}; "
                "pass whole tensors or DTensors"
            )
        copies[id(parameter)] = torch.nn.Parameter(value.to(parameter.device, copy=True), False)
    return copy.deepcopy(layer, copies)


def _merge(layer: Any, path: str, tensors: Mapping[str, torch.Tensor], is_wide: bool) -> Any:
    """The base layer with the active adapters in it. PEFT does the arithmetic, on a copy."""
    layer = _copy_layer(layer, path, tensors)
    layer = layer.float() if is_wide else layer
    if layer.disable_adapters and layer.merged:
        layer.unmerge()
    elif not layer.disable_adapters and not layer.merged:
        layer.merge()
    return layer.get_base_layer()


def fold_adapters(
    parts: Mapping[str, torch.nn.Module], tensors: dict[str, torch.Tensor], manifest: Manifest
) -> dict[str, torch.Tensor]:
    """Gives `tensors` itself, unless the model has PEFT's layers and the manifest does not.

    `parts` are the model's modules, by the prefixes of their tensors' names.
    """
    peft = sys.modules.get("peft")
    if not peft:
        return tensors
    tuner, saved = peft.tuners.tuners_utils.BaseTunerLayer, peft.utils.ModulesToSaveWrapper
    layers: dict[str, Any] = {p: x for p, x in parts.items() if isinstance(x, tuner | saved)}
    if not layers or tensors.keys() <= manifest.formats.keys():
        return tensors
    roots = [path for path, part in parts.items() if isinstance(part, peft.PeftModel)]
    wrapping = re.compile("|".join(f"^({re.escape(path)})base_model\\.model\\." for path in roots))

    def name_plainly(name: str) -> str:
        return wrapping.sub(lambda m: m[m.lastindex] if m.lastindex else "", name, count=1)

    plain = {name_plainly(n): x for n, x in tensors.items() if not n.startswith(tuple(layers))}
    for path, layer in layers.items():
        if any(path != other and path.startswith(other) for other in layers):
            raise TransferError(
                f"cannot merge the adapter '{path[:-1]}', which is inside another; send the "
                "result of merge_and_unload()"
            )
        place = name_plainly(path)
        if isinstance(layer, saved):
            active = [] if layer.disable_adapters else layer.active_adapters
            names = (f"modules_to_save.{x}." for x in active if x in layer.modules_to_save)
            start = path + next(names, "original_module.")
            found = {n.removeprefix(start): x for n, x in tensors.items() if n.startswith(start)}
        else:
            base = _merge(layer, path, tensors, manifest.formats.get(f"{place}weight") == "fp32")
            found = {**dict(base.named_parameters()), **dict(base.named_buffers())}
        plain |= {place + name: x for name, x in found.items()}
    _check_ties(plain, manifest)
    return plain


def _check_ties(tensors: Mapping[str, torch.Tensor], manifest: Manifest) -> None:
    firsts: dict[str, str] = {}
    for name in filter(manifest.formats.__contains__, tensors):
        first = firsts.setdefault(manifest._tensors[name]["name"], name)
        one, other = tensors[first], tensors[name]
        if one is not other and not torch.equal(one.float(), other.float()):
            raise TransferError(
                f"'{first}' and '{name}' are one tensor in the manifest, but adapters make them "
                "differ; make the manifest and the engine from a model without that tie"
            )

"""Matches a state dict of the original model to a compiled one's weights, by PyTorch's rules."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch.utils import _pytree as pytree

from diecast._session import Key, Keys
from diecast.compiled.aliasing import find_overlapping
from diecast.compiled.values import UnsavableError, encode
from diecast.errors import RunError
from diecast.ranks.layout import Layout, gather_whole, is_sharded


class StateDictError(RunError, RuntimeError):
    """It is a RuntimeError too, since that is what PyTorch raises."""


def identify(tensor: torch.Tensor) -> object:
    """Equal for the same view of the same memory."""
    if tensor.numel() == 0 or tensor.is_meta:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _list_held(model: torch.nn.Module) -> list[torch.Tensor]:
    """The model's weights, with a tie as one, and the tensors among its other attributes."""
    weights = [*model.parameters(), *model.buffers()]
    attributes: list[object] = []
    for module in model.modules():
        for value in vars(module).values():
            items = value.values() if isinstance(value, dict) else value
            attributes += items if isinstance(value, list | tuple | dict) else [value]
    # An attribute that is no weight is compiled as a constant, whatever it views.
    known = set(map(id, weights))
    constants = {id(x): x for x in attributes if torch.is_tensor(x) and id(x) not in known}
    ties = {identify(x): x for x in filter(_is_dense, weights)}
    return [*ties.values(), *filter(_is_dense, constants.values())]


def _is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)


def _find_checksum(extra: Any) -> str | None:
    """None if it holds objects that cannot be compared."""
    plain = pytree.tree_map_only(torch.Tensor, lambda x: x if x.is_meta else x.tolist(), extra)
    try:
        return hashlib.sha256(json.dumps(encode(plain, {})).encode()).hexdigest()
    except UnsavableError:
        return None


def list_keys(model: torch.nn.Module, weights: Mapping[str, torch.Tensor]) -> Keys:
    """Goes by memory, since a hook may save a weight under another name."""
    names = {identify(tensor): name for name, tensor in weights.items()}
    # In PyTorch, loading one of these changes other tensors too.
    for tensor in find_overlapping(_list_held(model)):
        names.pop(identify(tensor), None)
    hooked = tuple(
        path and f"{path}."
        for path, module in model.named_modules(remove_duplicate=False)
        if module._load_state_dict_post_hooks
    )
    keys: Keys = {}
    for key, value in model.state_dict(keep_vars=True).items():
        if not torch.is_tensor(value) or f".{key}".endswith("._extra_state"):
            keys[key] = Key(None, None, checksum=_find_checksum(value))
        else:
            name = None if key.startswith(hooked) else names.get(identify(value))
            dtype = str(value.dtype).removeprefix("torch.") if value.is_floating_point() else None
            keys[key] = Key(name, [*value.shape], dtype)
    return keys


@dataclass
class Match:
    whole: dict[str, torch.Tensor] = field(default_factory=dict)
    """For the runtime to encode, by its names."""
    rows: dict[str, torch.Tensor] = field(default_factory=dict)
    """Plain tensors with the rows of this rank's masters, by their first names."""
    shards: dict[str, torch.Tensor] = field(default_factory=dict)
    """DTensors for PyTorch to copy into the module's parameters, by their keys."""
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    rounded_to: dict[str, torch.dtype] = field(default_factory=dict)
    """For some of `whole`, the dtype that PyTorch would load it into."""

    def round_whole(self) -> dict[str, torch.Tensor]:
        """Every rank must call it, since it gathers DTensors."""
        whole = {name: gather_whole(value) for name, value in self.whole.items()}
        return whole | {name: _round(whole[name], dtype) for name, dtype in self.rounded_to.items()}

    def check(self, strict: bool) -> None:
        lists = {"Missing": self.missing, "Unexpected": self.unexpected} if strict else {}
        quoted = {kind: ", ".join(f'"{key}"' for key in keys) for kind, keys in lists.items()}
        lines = [f"{kind} key(s) in state_dict: {text}." for kind, text in quoted.items() if text]
        if lines := lines + self.faults:
            start = "Error(s) in loading state_dict for a compiled module, which is unchanged:"
            raise StateDictError("\n\t".join([start, *lines]))


def _find_fault(key: str, value: Any, name: str | None, shapes: Sequence[list[int]]) -> str | None:
    if not torch.is_tensor(value):
        return f"expected a tensor for {key}, found {type(value).__name__}"
    if [*value.shape] not in shapes:
        return f"size mismatch for {key}: expected {shapes[0]}, found {[*value.shape]}"
    if value.is_meta:
        return f"expected data for {key}, found a tensor on the meta device"
    if _is_another_ranks(value):
        return (
            f"{key} holds another rank's rows; use torch.distributed.checkpoint, or save each "
            "rank's state_dict() apart, or save full_state_dict()"
        )
    if name is None:
        return (
            f"{key} cannot be replaced alone, since a hook computes it or runs once it is loaded, "
            "or another of the model's tensors views its memory; load the model, and compile again"
        )
    return None


def _take_scales(match: Match, key: str, name: str, given: Mapping[str, Any]) -> None:
    """Codes without their scales would be other weights, so those are never passed over."""
    module, place = key[: key.rfind(".") + 1], name[: name.rfind(".") + 1]
    for other in [k for k in match.unexpected if k.startswith(module)]:
        leaf = other.removeprefix(module)
        if other.startswith(f"{key}_"):
            match.whole[name + other.removeprefix(key)] = given[other]
        elif leaf in ("scale", f"scale_{key.removeprefix(module)}"):
            match.whole[place + leaf] = given[other]
        else:
            continue
        match.unexpected.remove(other)


def _take_marks(match: Match, key: str, name: str, given: Mapping[str, Any]) -> bool:
    """Takes what a save puts beside values that it has encoded, and tells if these are such."""
    marks = [other for other in match.unexpected if other.startswith(f"{key}_diecast_")]
    for other in marks:
        match.whole[name + other.removeprefix(key)] = given[other]
        match.unexpected.remove(other)
    return f"{key}_diecast_formats" in marks


def _round(value: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Rounds as PyTorch's load does. What overflows is kept, for the runtime to report."""
    if value.dtype == dtype or value.itemsize < dtype.itemsize or not _is_dense(value):
        return value
    rounded = value.detach().to(dtype)
    fits = rounded.float().isfinite()
    return rounded if fits.all() else torch.where(fits, rounded.to(value.dtype), value.detach())


def _is_another_ranks(value: Any) -> bool:
    """A DTensor that was pickled keeps the place in its mesh of the rank that held it."""
    if not is_sharded(value) or all(each.is_replicate() for each in value.placements):
        return False
    mesh, place = value.device_mesh, value.device_mesh.get_coordinate()
    if not dist.is_initialized() or mesh.mesh.max() >= dist.get_world_size() or place is None:
        return True
    return bool(mesh.mesh[tuple(place)] != dist.get_rank())


def match_keys(given: Mapping[str, Any], keys: Keys, layout: Layout) -> Match:
    """`given` may also be the compiled module's own state dict, of this rank's rows."""
    own = {name: master for master in layout.masters for name in master.names}
    if own and given.keys() == own.keys():
        keys = {key: Key(master.names[0], [*master.whole_shape]) for key, master in own.items()}
    match = Match(
        missing=[key for key in keys if key not in given],
        unexpected=[key for key in given if key not in keys],
    )
    # Of the keys of a tied tensor, the model's last one counts.
    latest: dict[str, tuple[str, torch.Tensor]] = {}
    for key, (name, shape, _, checksum) in keys.items():
        if checksum and key in given and _find_checksum(given[key]) != checksum:
            match.faults.append(
                f"{key} differs from the one that was compiled; load the model and compile again, "
                "or if forward does not depend on it, leave it out with strict=False"
            )
        if key not in given or shape is None:
            continue
        value, master = given[key], own.get(name or "")
        if not shape and torch.is_tensor(value) and value.shape == (1,):
            value = value.view(())
        shapes = [shape, [*master.data.shape]] if master else [shape]
        if fault := _find_fault(key, value, name, shapes):
            match.faults.append(fault)
        elif name is not None:
            latest[name] = key, value

    for name, (key, value) in latest.items():
        master = own.get(name)
        if master and is_sharded(value) and layout.holds_own_rows(master, value):
            match.shards |= dict.fromkeys(master.names, value)
            continue
        if master and not is_sharded(value) and layout.may_be_rows(master, value):
            is_whole = value.dim() and value.shape == master.whole_shape
            match.rows[master.names[0]] = value[master.rows] if is_whole else value
            continue
        match.whole[name] = value
        is_saved_form, dtype = _take_marks(match, key, name, given), keys[key].dtype
        if value.is_floating_point() and value.itemsize == 1:
            _take_scales(match, key, name, given)
        # A master is the module's own parameter, so the original's dtype is not its own.
        elif value.is_floating_point() and dtype and not master and not is_saved_form:
            match.rounded_to[name] = getattr(torch, dtype)
    return match

"""`diecast.apply` and `diecast.explain`: find a model's uses, resolve the policy, and install."""

import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import torch
from torch import nn

from diecast._compiler import Policy
from diecast.errors import CompileError, DiecastWarning, RunError
from diecast.inplace import ops, stored
from diecast.inplace.decisions import Decision, Encoding
from diecast.inplace.example import add_from_call
from diecast.inplace.forwards import Forward, wrap_forwards
from diecast.inplace.held import align
from diecast.inplace.module_types import add_from_types, is_attention
from diecast.inplace.resolver import Resolution, ask, read_report
from diecast.inplace.saved import SavedWeights, Weights
from diecast.inplace.uses import Held, Uses, list_tensors, name_module, replace

Model = TypeVar("Model", bound=nn.Module)
Arguments = Sequence[Any] | torch.Tensor


def apply(
    model: Model,
    policy: Policy | None,
    args: Arguments = (),
    kwargs: Mapping[str, Any] | None = None,
    weights: Weights | None = None,
) -> Model:
    """Gives a model's own tensors the formats of a policy, in place, and returns the model.

    Args:
        model: The module to change. If this raises, it is as it was.
        policy: A policy's file, a preset's name, or a policy as a dict.
        args: Positional arguments of an example call, which shows how each tensor is used.
            Without a call, the types of the modules tell.
        kwargs: Keyword arguments of that call.
        weights: A checkpoint, a name on the hub, or tensors by name, to take in place of the
            model's own. The model may then be on the meta device.

    Raises:
        CompileError: For a fault in the policy or the call, or what cannot be done in place.
        RunError: If the weights can't be read or encoded.
    """
    uses = _find_uses(model, args, kwargs)
    saved = _open_weights(model, uses, weights)
    _check_has_values(model, uses, saved)
    formats, messages = _find_formats(model, uses, saved)
    # A module that a rule makes a unit may run attention, whatever its name.
    unseen = [p for p, m in _list_unseen(model, uses) if is_attention(m) or any(m.children())]
    answer = ask(model, uses, policy, unseen, formats)
    resolution = read_report(answer.report, uses)
    _warn([*messages, *answer.warnings, *_describe_unknown(uses, resolution)])
    kept = {h: d for h, d in resolution.decisions.items() if not saved or h not in saved.positions}
    replaced = {held: kept[held] for held in kept if held in resolution.changed}
    for held, decision in replaced.items():
        _check_fits(held.tensor, decision)
    if saved:
        _load(model, saved, resolution)
    for held in (held for held in kept if kept[held].frozen):
        for tensor in held.objects:
            tensor.requires_grad_(False)
    for held in (held for held in uses.tensors if held not in replaced):
        # It may reach a kernel as a bias or an input.
        if (values := align(held.tensor)) is not held.tensor:
            for tensor in held.objects:
                tensor.data = values
    wrap_forwards(model, uses, resolution)
    with warnings.catch_warnings(record=True) as caught:
        # A filter that makes one an error must not stop this half way.
        warnings.simplefilter("always")
        stored.install(model, {x: replaced[held] for held in replaced for x in held.objects})
    for warning in caught:
        warnings.warn(warning.message, stacklevel=2)
    return model


def explain(
    model: nn.Module,
    policy: Policy | None,
    args: Arguments = (),
    kwargs: Mapping[str, Any] | None = None,
    weights: Weights | None = None,
    format: Literal["text", "json", "html"] = "text",
) -> str:
    """The report of `diecast explain` on what `diecast.apply` would do with these arguments.

    The model is left as it is, and may be on the meta device. Of `weights`, only formats are read.
    """
    uses = _find_uses(model, args, kwargs)
    formats, messages = _find_formats(model, uses, _open_weights(model, uses, weights))
    unseen = [path for path, module in _list_unseen(model, uses) if is_attention(module)]
    answer = ask(model, uses, policy, unseen, formats, format)
    _warn([*messages, *answer.warnings])
    return answer.report


def _warn(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, DiecastWarning, stacklevel=3)


def _find_uses(model: nn.Module, args: Arguments, kwargs: Mapping[str, Any] | None) -> Uses:
    if not isinstance(model, nn.Module):
        raise CompileError(
            f"expected a torch.nn.Module, found {type(model).__name__}; of a pipeline, pass a part "
            "such as its transformer"
        )
    uses = Uses(list_tensors(model))
    _check_is_plain(model, uses)
    args = (args,) if isinstance(args, torch.Tensor) else args
    if args or kwargs:
        add_from_call(model, args, kwargs or {}, uses)
    add_from_types(model, uses)
    return uses


def _check_is_plain(model: nn.Module, uses: Uses) -> None:
    changed = [held.names[0] for held in uses.tensors if isinstance(held.tensor, stored.Stored)]
    changed += [name_module(p) for p, m in model.named_modules() if isinstance(m.forward, Forward)]
    if changed:
        raise CompileError(
            f"a policy is already applied to '{changed[0]}'; load the model again, and join the "
            "policies with 'extends'"
        )
    for held in uses.tensors:
        if type(held.tensor) not in (torch.Tensor, nn.Parameter) and hasattr(
            held.tensor, "__tensor_flatten__"
        ):
            raise CompileError(
                f"'{held.names[0]}' is a {type(held.tensor).__name__}; apply the policy before "
                "the model is sharded or quantised"
            )


def _list_unseen(model: nn.Module, uses: Uses) -> list[tuple[str, nn.Module]]:
    modules = ((name_module(path), module) for path, module in model.named_modules())
    return [(path, module) for path, module in modules if path not in uses.called]


def _list_some(tensors: Sequence[Held]) -> str:
    rest = f" and {len(tensors) - 1} more" if tensors[1:] else ""
    return f"'{tensors[0].names[0]}'{rest}"


def _describe_unknown(uses: Uses, resolution: Resolution) -> list[str]:
    missed = [held for held in uses.unknown if held not in resolution.changed]
    weights = {reading.held for reading in uses.readings if reading.kind == "weight"}
    if not missed or (weights and weights.isdisjoint(resolution.changed)):
        return []
    return [
        f"the modules' types do not tell how {_list_some(missed)} is used, so its kind is 'other'; "
        "pass an example call that reaches it, or select it by 'name' [unknown-use]"
    ]


def _open_weights(model: nn.Module, uses: Uses, weights: Weights | None) -> SavedWeights | None:
    if weights is None:
        return None
    keys = model.state_dict(keep_vars=True).keys()
    unsaved = {held for held in uses.tensors if held.is_buffer and keys.isdisjoint(held.names)}
    return SavedWeights(weights, uses.tensors, unsaved)


def _check_has_values(model: nn.Module, uses: Uses, saved: SavedWeights | None) -> None:
    given = saved.positions if saved else {}
    empty = [held.names[0] for held in uses.tensors if held.tensor.is_meta and held not in given]
    is_offloaded = any(hasattr(module, "_hf_hook") for module in model.modules())
    if not saved and not is_offloaded and all(each.is_meta for each in model.parameters()):
        # Its values come later, as after `fully_shard` and `to_empty`.
        return
    if not saved and empty:
        raise RunError(
            f"'{empty[0]}' is on the meta device, and has no values; pass weights=, and apply the "
            "policy before the model is offloaded"
        )
    for path, module in model.named_modules() if saved else ():
        attributes = (n for n, x in vars(module).items() if torch.is_tensor(x) and x.is_meta)
        empty += [f"{path}.{name}".removeprefix(".") for name in attributes]
    if empty:
        raise RunError(
            f"'{empty[0]}' is on the meta device, and no checkpoint holds it; give it its values, "
            "or build the model under accelerate.init_empty_weights()"
        )


def _find_formats(
    model: nn.Module, uses: Uses, saved: SavedWeights | None
) -> tuple[dict[Held, str], list[str]]:
    """The formats that the checkpoint's quantised tensors keep, and the warnings."""
    if not saved or not saved.quantised:
        return {}, []
    entries = json.loads(ask(model, uses, None).report)["parameters"]
    channels = {entry["name"]: entry["channels"] for entry in entries}
    formats = {held: saved.find_format(held, channels[held.names[0]]) for held in saved.quantised}
    foreign = [held for held, spelling in formats.items() if not spelling]
    if not foreign:
        return formats, []
    return formats, [
        f"no format groups values as the checkpoint's scales do for {_list_some(foreign)}; they "
        "are decoded, and stored in the model's dtype unless a rule says otherwise [foreign-scales]"
    ]


def _check_fits(tensor: torch.Tensor, decision: Decision) -> None:
    """Raises what encoding would, while the model is whole. Only the extremes can overflow."""
    if tensor.numel() == 0 or tensor.is_meta:
        return
    tensor = tensor.detach()
    extremes = torch.stack([tensor.amin(), tensor.amax()]).cpu()
    with warnings.catch_warnings(action="ignore"):
        for encoding in {decision.storage, decision.gather}:
            try:
                flat = Encoding(encoding.format, ())
                ops.encode(extremes, flat, decision.name, decision.saturates)
                is_sure = not extremes.isnan().any()
            except RunError:
                is_sure = False
            if not is_sure:
                ops.encode(tensor, encoding, decision.name, decision.saturates)


def _load(model: nn.Module, saved: SavedWeights, resolution: Resolution) -> None:
    """The model changes only once every tensor has been read."""
    loaded = {}
    for held in saved.positions:
        own, decision = held.tensor, resolution.decisions.get(held)
        device = torch.device("cpu") if own.is_meta else own.device
        if decision is None:
            tensor = saved.read_plain(held).to(device)
        else:
            encoding = decision.storage
            planes = [x.to(device) for x in saved.read_planes(held, encoding, decision.saturates)]
            tensor = planes[0]
            if held in resolution.changed:
                tensor = stored.Stored.from_planes(planes, own.shape, own.dtype, encoding, decision)
        trains = own.requires_grad and not (decision and decision.frozen)
        loaded[held] = tensor if held.is_buffer else nn.Parameter(tensor, trains)
    for held, tensor in loaded.items():
        replace(model, held, tensor)

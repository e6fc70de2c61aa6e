"""Turns a transformers decoder's KV cache into tensors that the graph updates in place.

Each is [length, batch, heads, depth], and its last positions are those of the new tokens.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from diecast._interface import find_tokens
from diecast.errors import ExportError
from diecast.exporter.meta import standing_in_for_meta
from diecast.exporter.signatures import is_causal
from diecast.exporter.trace import Call, Dynamic, running

PARTS = ("keys", "values")


def wants_cache(model: torch.nn.Module, kwargs: Mapping[str, Any]) -> bool:
    return kwargs.get("use_cache") is True and is_causal(model)


def make_window(states: Sequence[Mapping[str, torch.Tensor]], past: Any) -> Any:
    """A transformers cache over `states`, of which `past` positions are filled."""
    from transformers.cache_utils import Cache, DynamicLayer

    class Layer(DynamicLayer):  # type: ignore[no-untyped-call]
        def __init__(self, state: Mapping[str, torch.Tensor]) -> None:
            super().__init__()  # type: ignore[no-untyped-call]
            self.state, self.length, self.is_initialized = state, past, True

        def get_seq_length(self) -> Any:
            return self.length

        def update(self, key_states: Any, value_states: Any, *_: Any, **__: Any) -> Any:
            self.length = past + key_states.shape[2]
            for part, new in zip(PARTS, (key_states, value_states), strict=True):
                # A copy into the whole state is the one change that needs no second trace.
                whole = self.state[part].slice_scatter(
                    new.permute(2, 0, 1, 3), 0, past, self.length
                )
                self.state[part].copy_(whole)
                setattr(self, part, whole.permute(1, 2, 0, 3))
            return self.keys, self.values

    return Cache(layers=[Layer(state) for state in states])


def _call(model: Any, cache: Sequence[Mapping[str, torch.Tensor]], **keywords: Any) -> Any:
    batch, new = keywords[find_tokens(keywords) or ""].shape[:2]
    length = cache[0]["keys"].shape[0]
    torch._check(length >= new)  # type: ignore[no-untyped-call]
    # Without a mask, transformers looks for packed sequences at every call.
    if keywords.get("attention_mask") is None:
        device = cache[0]["keys"].device
        keywords["attention_mask"] = torch.ones(batch, length, dtype=torch.bool, device=device)
    result = model(**keywords, past_key_values=make_window(cache, length - new))
    return type(result)(**{k: v for k, v in result.items() if k != "past_key_values"})


class Wrapper(torch.nn.Module):
    """Calls `model` in a way that can be traced. No name in the graph shows it."""

    model: torch.nn.Module


def wrap(model: torch.nn.Module, call: Callable[..., Any]) -> Wrapper:
    class Caching(Wrapper):
        def forward(self, **keywords: Any) -> Any:
            return call(self.model, **keywords)

    wrapper = Caching()
    wrapper.model = model
    return wrapper


@dataclass(frozen=True)
class CachingCall:
    """What to trace in place of a call with `use_cache=True`."""

    model: torch.nn.Module
    """Holds the original under the name `model`."""
    keywords: dict[str, Any]
    dynamic: Dynamic


@contextlib.contextmanager
def _as_traced(model: torch.nn.Module) -> Iterator[None]:
    """Puts the model in the modes of a trace, and leaves the random numbers as they were."""
    with running(Call(model, (), {}, {}, "", train=False)), torch.random.fork_rng([]):
        yield


def run_example(model: Any, keywords: Mapping[str, Any]) -> Any:
    """Runs the example once, since only the model's code knows its cache's shapes."""
    from torch._subclasses import FakeTensorMode

    # On the meta device, only fake tensors keep transformers from looking at a mask's values.
    is_meta = model.device.type == "meta"
    faking = FakeTensorMode(allow_non_fake_inputs=True) if is_meta else contextlib.nullcontext()
    try:
        with _as_traced(model), faking:
            moved = pytree.tree_map_only(torch.Tensor, lambda x: x.to(model.device), keywords)
            result = model(**moved)
    except Exception as error:
        raise ExportError(f"the example call fails with use_cache=True: {error}") from error
    if isinstance(result, tuple):
        raise ExportError(
            "expected a result with past_key_values, found a tuple; call the model with "
            "return_dict=True"
        )
    return result


def list_layers(cache: Any) -> list[Any]:
    from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

    if type(cache) is not DynamicCache or not cache.layers:
        raise ExportError(
            "expected a decoder that returns a DynamicCache as past_key_values, found "
            f"{type(cache).__name__}; call it with use_cache=False"
        )
    layers: list[Any] = list(cache.layers)
    for layer in layers:
        if type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) or layer.keys is None:
            raise ExportError(
                f"expected keys and values in each layer's cache, found a {type(layer).__name__} "
                "with other contents; call the model with use_cache=False"
            )
    return layers


class _FoundPositionsError(Exception):
    """Stops a call at the first layer that is given positions."""


def _counts_positions(model: Any, keywords: Mapping[str, Any], layers: int) -> bool:
    """Whether a call without `position_ids` counts on from the cache's length, mask or no mask.

    Most models do. OPT counts the mask's ones, and RoBERTa starts after its padding's index.
    """

    def stop(_: Any, __: Any, given: Mapping[str, Any]) -> None:
        if torch.is_tensor(positions := given.get("position_ids")):
            raise _FoundPositionsError(positions.tolist())

    past, name = 2, find_tokens(keywords) or ""
    with contextlib.ExitStack() as stack:
        stack.enter_context(standing_in_for_meta(model))
        for blocks in model.modules():
            if isinstance(blocks, torch.nn.ModuleList) and len(blocks) == layers:
                stack.enter_context(blocks[0].register_forward_pre_hook(stop, with_kwargs=True))
        device, example = model.device, keywords[name]
        call = {
            name: torch.zeros(1, 2, *example.shape[2:], dtype=example.dtype, device=device),
            "attention_mask": torch.tensor([[0, 1, 1, 1]], device=device),
            # It has no room, so a model that gets past its first layer's hook fails there.
            "past_key_values": make_window([{}] * layers, past),
        }
        try:
            with _as_traced(model):
                model(**call, use_cache=True)
        except Exception as error:
            return isinstance(error, _FoundPositionsError) and error.args[0] == [[past, past + 1]]
    return False


def make_caching(
    model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic: Dynamic, for_calls: bool
) -> CachingCall:
    """`for_calls` adds `position_ids` beside a mask, as `generate` needs for padded prompts."""
    names = inspect.signature(model.forward).parameters
    keywords = {**dict(zip(names, args, strict=False)), **kwargs}
    tokens = find_tokens(keywords)
    if tokens is None or keywords.pop("past_key_values", None) is not None:
        raise ExportError(
            "expected an example with input_ids or inputs_embeds, and without past_key_values"
        )
    batch, new = keywords[tokens].shape[:2]
    # Sizes that happen to be equal would be traced as one.
    length = 2 * new + batch
    # A model on the meta device is traced as if it were on the CPU.
    device = "cpu" if model.device.type == "meta" else model.device
    cache = [
        {
            part: torch.zeros(length, batch, x.shape[1], x.shape[3], dtype=x.dtype, device=device)
            for part, x in zip(PARTS, (layer.keys, layer.values), strict=True)
        }
        for layer in list_layers(getattr(run_example(model, keywords), "past_key_values", None))
    ]
    states = [f"cache.{layer}.{part}" for layer in range(len(cache)) for part in PARTS]

    # A single prompt has no others to be padded to, and its steps are spared the input.
    may_pad = batch > 1 and keywords.get("attention_mask") is not None
    lacks_positions = "position_ids" in names and keywords.get("position_ids") is None
    if for_calls and may_pad and lacks_positions and _counts_positions(model, keywords, len(cache)):
        keywords["position_ids"] = torch.arange(new, device=device).repeat(batch, 1)

    axes = {name: dict(labels) for name, labels in dynamic.items()}
    label = axes.get(tokens, {}).get(0)
    for name, x in keywords.items():
        if name == "attention_mask" and x is not None:
            keywords[name] = x.new_ones(batch, length)
            axes[name] = {1: "cached", **({0: label} if label else {})}
        elif name in (tokens, "position_ids", "token_type_ids", "labels") and x is not None:
            axes.setdefault(name, {})[1] = "new"
            if label and x.shape[0] == batch:
                axes[name].setdefault(0, label)
    axes |= {name: {0: "cached", **({1: label} if label else {})} for name in states}
    keywords["cache"] = cache
    return CachingCall(wrap(model, _call), keywords, axes)

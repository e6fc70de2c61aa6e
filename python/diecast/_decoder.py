"""The compiled form of a transformers decoder that keeps a KV cache."""

from collections.abc import Mapping
from typing import Any

import torch

from diecast._interface import Interface, find_tokens
from diecast._module import CompiledModule
from diecast._session import Session
from diecast.compiled.autograd import without_gradients
from diecast.compiled.conditions import find_conditions
from diecast.compiled.kv_cache import KVCache, list_dtypes
from diecast.compiled.simulated import SimulatedGpu
from diecast.compiled.variants import Variants
from diecast.errors import RunError


class CompiledDecoder(CompiledModule):
    def __init__(
        self, session: Session, interface: Interface, examples: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__(session, interface)
        self._take_variants(Variants(obstacle="it has a KV cache"))
        self._examples = examples
        self._dtypes = list_dtypes(examples)
        self._simulated = SimulatedGpu.find(session.stats())
        # The exporter gives a batch with a mask this input too, which padded prompts need.
        self._adds_positions = "position_ids" in session._dtypes and not torch.is_tensor(
            interface.example.get("position_ids")
        )

    def _check_cache(self, cache: object) -> KVCache:
        if not isinstance(cache, KVCache):
            raise RunError(
                "expected past_key_values from an earlier call of a compiled model, found a "
                f"{type(cache).__name__}; leave it out of the first call"
            )
        if cache._dtypes != self._dtypes:
            raise RunError("expected past_key_values from this model, found another's")
        return cache

    def forward(self, *args: Any, past_key_values: object = None, **kwargs: Any) -> Any:
        state = self._diecast
        positions = kwargs.pop("position_ids", None) if self._adds_positions else None
        inputs = state.interface.inputs(args, kwargs)
        tokens = inputs[name := find_tokens(inputs) or ""]
        if tokens.dim() < 2:
            raise RunError(f"expected a batch and a length in '{name}', found {[*tokens.shape]}")
        batch, new = tokens.shape[:2]
        if past_key_values is None:
            cache = KVCache(self._examples, batch)
        else:
            cache = self._check_cache(past_key_values)
        if self._adds_positions:
            if positions is None:
                positions = torch.arange(cache._length, cache._length + new, device=tokens.device)
            inputs["position_ids"] = positions.expand(batch, -1)
        return self._step(inputs, cache, new)

    def _step(self, inputs: dict[str, torch.Tensor], cache: KVCache, new: int, **more: Any) -> Any:
        """Adds `new` positions to the cache. The result has `more` fields too."""
        state = self._diecast
        with state.lock:
            if all(state.interface.answers):
                state.variants.find(state, find_conditions(inputs), {}, gradients=False)
            session = state.session
            dense = {name: session.as_dense(name, x) for name, x in inputs.items()}
            simulated = None if session.device else self._simulated
            states = cache._describe(cache._length + new, session.device, simulated)
            outputs = session.run(dense, states, session.is_on_device(inputs))
            result = state.interface.result(without_gradients(outputs, inputs))
            result = type(result)(**result, past_key_values=cache, **more)
            cache._length += new
        return result

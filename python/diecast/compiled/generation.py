"""Runs the original's own `generate`, with the compiled module as its `forward`."""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from diecast._interface import Interface, find_tokens
from diecast.compiled.kv_cache import KVCache
from diecast.compiled.outline import comes_from
from diecast.errors import RunError
from diecast.ranks.job import find_group_for

_MASKS = {"attention_mask": "input_ids", "decoder_attention_mask": "decoder_input_ids"}


def _with_forward(module: Any, forward: Any) -> Any:
    """A shallow copy, since several threads may generate at once."""
    twin = object.__new__(type(module))
    vars(twin).update(vars(module), forward=forward)
    return twin


def _needs(name: str, cause: str) -> RunError:
    return RunError(f"{cause}, so compile the model with '{name}' in the example call")


class _Steps:
    """Turns each call that transformers makes into the example's form, where that is the same."""

    def __init__(self, fast: Any, main_input: str, is_synced: bool) -> None:
        self._fast, self._main_input = fast, main_input
        self._interface: Interface = fast._diecast.interface
        self._dtypes: Mapping[str, torch.dtype] = fast._diecast.session._dtypes
        self._is_synced = is_synced
        self._latest: dict[str, Any] = {}
        self.__signature__ = self._interface.signature

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        keywords = dict(zip(self.__signature__.parameters, args, strict=False)) | keywords
        keywords = {name: value for name, value in keywords.items() if value is not None}
        keeps_cache = self._interface.has_cache and keywords.get("use_cache", True)
        cache = self._take_cache(keywords)
        if not cache and self._is_synced:
            keywords = self._repeat_if_finished(keywords)
        self._match_encoder(keywords)
        past = cache.get_seq_length() if cache else 0
        self._match_masks(keywords, past)
        self._match_positions(keywords, past)
        kept = self._match_kept_logits(keywords)
        if cache:
            keywords["past_key_values"] = cache
        try:
            result = self._fast(**keywords)
        except RunError as error:
            if "shape" in str(error):
                error.add_note(
                    "diecast: beams and several results for a prompt enlarge the batch, so name "
                    "the batch in dynamic=, and the length too if the module has no cache"
                )
            raise
        if kept:
            result["logits"] = result.logits[:, -kept:]
        if keeps_cache:
            result["past_key_values"] = result.past_key_values.for_generate()
            return result
        return type(result)(**{k: v for k, v in result.items() if k != "past_key_values"})

    def _take_cache(self, keywords: dict[str, Any]) -> KVCache | None:
        cache = keywords.pop("past_key_values", None)
        keywords.pop("use_cache", None)
        if "use_cache" in self._interface.example:
            keywords["use_cache"] = self._interface.example["use_cache"]
        if isinstance(cache, KVCache):
            return cache
        if cache is not None and not self._interface.has_cache:
            raise _needs("use_cache=True", "this way of generating needs a cache")
        # `generate` starts with an empty cache of its own, and goes on with the result's.
        if cache is not None and (cache.is_compileable or cache.get_seq_length()):
            raise RunError(
                f"expected the compiled module's own cache, found a {type(cache).__name__}"
            )
        return None

    def _repeat_if_finished(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """On a rank that has finished, `generate` advances only the mask and the positions."""
        name = "decoder_input_ids" if "decoder_input_ids" in keywords else "input_ids"
        tokens, earlier = keywords.get(name), self._latest.get(name)
        if tokens is None or earlier is None or not tokens.equal(earlier):
            self._latest = keywords
        return dict(self._latest)

    def _match_encoder(self, keywords: dict[str, Any]) -> None:
        """The encoder's stand-in has passed its input on, for the compiled module to encode."""
        if "encoder_outputs" in keywords:
            keywords[self._main_input] = keywords.pop("encoder_outputs")["last_hidden_state"]
        # Whisper's `generate` finds each sound's length in the mask, and its encoder ignores it.
        if getattr(self._fast.config, "model_type", None) == "whisper":
            keywords.pop("attention_mask", None)
            if "attention_mask" in self._dtypes and "input_features" in keywords:
                keywords["attention_mask"] = torch.ones_like(keywords["input_features"][:, 0])

    def _match_masks(self, keywords: dict[str, Any], past: int) -> None:
        for name, tokens in _MASKS.items():
            if name in self._dtypes and name not in keywords and tokens in keywords:
                # An encoder's positions are not in the cache's length.
                is_source = "decoder_input_ids" in keywords and tokens == "input_ids"
                batch, new = keywords[tokens].shape
                keywords[name] = keywords[tokens].new_ones(batch, new + (0 if is_source else past))
            if name in self._dtypes and name in keywords:
                keywords[name] = keywords[name].to(self._dtypes[name])
            elif name in keywords and not keywords.pop(name).all():
                raise _needs(name, "the inputs are padded")

    def _match_positions(self, keywords: dict[str, Any], past: int) -> None:
        if "position_ids" in keywords and "position_ids" not in self._dtypes:
            positions = keywords.pop("position_ids")
            new = keywords[find_tokens(keywords) or ""].shape[1]
            if not positions.eq(torch.arange(past, past + new, device=positions.device)).all():
                raise _needs("position_ids", "the positions do not count from 0 in every row")

    def _match_kept_logits(self, keywords: dict[str, Any]) -> int:
        """Gives how many of the last positions' logits to keep, or 0 for all."""
        wanted = keywords.pop("logits_to_keep", 0)
        computed = self._interface.example.get("logits_to_keep", 0)
        if not isinstance(computed, int) or not isinstance(wanted, int) or 0 < computed < wanted:
            raise RunError(
                f"generate needs logits_to_keep={wanted}; compile the model without that keyword"
            )
        if computed:
            keywords["logits_to_keep"] = computed
        return wanted


def _pass_input_on(name: str, **keywords: Any) -> Any:
    """Takes an encoder's place. `generate` repeats its result for beams, as suits the input too."""
    from transformers.modeling_outputs import BaseModelOutput

    if name not in keywords:
        raise RunError(f"expected '{name}' as the input of a compiled encoder-decoder")
    return BaseModelOutput(last_hidden_state=keywords[name])


def _check_options(fast: Any, options: Mapping[str, Any]) -> None:
    cache = options.get("past_key_values")
    if cache is not None and not isinstance(cache, KVCache):
        raise RunError(
            "expected past_key_values from an earlier call of a compiled model, found a "
            f"{type(cache).__name__}; leave it out of the first call"
        )
    if options.get("encoder_outputs") is not None:
        raise RunError("a compiled module runs its own encoder; pass the encoder's input")
    settings = options.get("generation_config") or fast.generation_config
    kind = options.get("cache_implementation", settings.cache_implementation)
    if kind not in (None, "dynamic", "dynamic_full", "hybrid"):
        raise RunError(
            f"a compiled module has its own cache; leave out cache_implementation={kind!r}"
        )


def _turn_cache_off(options: dict[str, Any]) -> None:
    """transformers warns of a setting that is given beside a config."""
    options.pop("use_cache", None)
    if options.get("generation_config") is None:
        options["use_cache"] = False
    else:
        options["generation_config"] = copy.copy(options["generation_config"])
        options["generation_config"].use_cache = False


def run_generating(fast: Any, method: str, /, *args: Any, **options: Any) -> Any:
    """Calls a method of the original, such as `generate`, whose calls of the model go to `fast`."""
    interface: Interface = fast._diecast.interface
    original = interface.outline.model
    if not comes_from("transformers", original):
        model = _with_forward(original, fast)
    else:
        _check_options(fast, options)
        name, stats = original.main_input_name, fast.stats()
        is_synced = method == "generate" and stats["ranks"] > 1
        model = _with_forward(original, _Steps(fast, name, is_synced))
        if original.config.is_encoder_decoder:
            encoder = _with_forward(original.get_encoder(), lambda **k: _pass_input_on(name, **k))
            vars(model)["get_encoder"] = lambda *_, **__: encoder
        if cache := options.get("past_key_values"):
            options["past_key_values"] = cache.for_generate()
        if not interface.has_cache and method == "generate":
            _turn_cache_off(options)
        if is_synced:
            # A rank that has finished must go on calling, since the others read its rows.
            find_group_for(fast.device, stats["rank"], stats["ranks"])
            options["synced_gpus"] = True
    # A model finds its dtype and device by looking at its first parameter.
    first = torch.nn.Parameter(torch.empty(0, dtype=fast.dtype, device=fast.device), False)
    vars(model)["_parameters"] = {"_diecast_first": first, **original._parameters}
    return getattr(model, method)(*args, **options)

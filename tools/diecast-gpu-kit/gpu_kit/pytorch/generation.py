"""Generates text greedily with a cache, from a model of Llama-8B's shape with fp8 weights."""

import statistics
from collections.abc import Callable
from typing import Any

import torch

from gpu_kit.pytorch import llama
from gpu_kit.pytorch.bench import Bench, Export, allow_error, measure_error
from gpu_kit.pytorch.weights import computing_in_fp32, draw_weights, list_weights

_8B = {"layers": 32, "width": 4096, "hidden": 14336, "heads": 32, "key_heads": 8, "words": 128256}
_CALL = {"use_cache": True, "logits_to_keep": 1}

Step = Callable[[torch.Tensor], torch.Tensor]
"""Takes one token, and gives the next one's logits."""
Start = Callable[[torch.Tensor], tuple[torch.Tensor, Step]]
"""Takes a prompt, and gives the next token's logits and a way to go on."""


def _make(is_small: bool, device: torch.device | str) -> Any:
    return llama.make_llama(llama.SMALL if is_small else _8B, torch.bfloat16, device)


def export_llama(is_small: bool) -> Export:
    prompt = torch.zeros(1, 3, dtype=torch.int64)
    return Export(_make(is_small, "meta"), (prompt,), _CALL, policy="fp8-inference")


def _with_own_cache(model: Any) -> Start:
    def start(prompt: torch.Tensor) -> tuple[torch.Tensor, Step]:
        result = model(prompt, **_CALL)
        cache = result.past_key_values
        return result.logits, lambda token: model(token, past_key_values=cache, **_CALL).logits

    return start


def _with_static_cache(bench: Bench, model: Any, positions: int) -> Start:
    """As transformers generates fastest: the prompt eagerly, and each token as a CUDA graph."""
    import transformers

    cache = transformers.StaticCache(model.config, max_cache_len=positions)

    def call(tokens: torch.Tensor) -> Any:
        return model(tokens, past_key_values=cache, **_CALL).logits

    compiled = bench.compile(call, mode="reduce-overhead")

    def step(token: torch.Tensor) -> Any:
        torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        return compiled(token)

    def start(prompt: torch.Tensor) -> tuple[torch.Tensor, Step]:
        cache.reset()  # type: ignore[no-untyped-call]
        return call(prompt), step

    return start


class _Generation:
    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.lengths, self.steps = ([5], 2) if bench.is_small else ([2048, 128], 64)
        self.bandwidth = self._measure_bandwidth()
        self.model = _make(bench.is_small, bench.device)
        draw_weights(self.model)

    def _measure_bandwidth(self) -> float:
        """The bytes read and written in a second by a copy far larger than the caches."""
        source = self.bench.draw(1 << (10 if self.bench.is_small else 29))
        destination = torch.empty_like(source)
        bandwidth = 2 * source.nbytes / self.bench.time(lambda: destination.copy_(source))[1]
        self.bench.record("memory", "copy", gigabytes_per_second=bandwidth / 1e9)
        return bandwidth

    def _count_bytes(self, weight_bytes: int, length: int) -> float:
        """What a token must read: the weights but for the embedding table, and the cache."""
        config = self.model.config
        position = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 2
        table = self.model.get_input_embeddings().weight.nbytes
        return float(weight_bytes - table + position * (length + self.steps / 2))

    def _generate(self, start: Start, prompt: torch.Tensor) -> tuple[torch.Tensor, float, float]:
        """All logits, and the seconds for the prompt and for the tokens after it."""
        (first, step), prompt_seconds = self.bench.time_once(lambda: start(prompt))
        logits = first.repeat(1, 1 + self.steps, 1)

        def decode() -> None:
            for i in range(self.steps):
                logits[:, i + 1 : i + 2] = step(logits[:, i : i + 1].argmax(-1))

        return logits, prompt_seconds, self.bench.time_once(decode)[1]

    def _check(self, prompt: torch.Tensor, logits: torch.Tensor) -> list[dict[str, float]]:
        """Has PyTorch read the text that was generated, in one call with no cache.

        Gives the errors and limits of the prompt's logits, and of the later ones.
        """
        text = torch.cat([prompt, logits[:, :-1].argmax(-1)], dim=1)
        call = {"use_cache": False, "logits_to_keep": 1 + self.steps}
        narrow = self.model(text, **call).logits
        with computing_in_fp32(self.model):
            exact = self.model(text, **call).logits
        # Errors vary from one position to the next, so a single one is held to PyTorch's worst.
        worst = max(map(allow_error, narrow[0], exact[0]))
        return [
            {"error": measure_error(logits[:, 0], exact[:, 0]), "limit": worst},
            {
                "error": measure_error(logits[:, 1:], exact[:, 1:]),
                "limit": allow_error(narrow, exact),
            },
        ]

    def measure(self, method: str, start: Start, length: int, weight_bytes: int) -> None:
        bench, words = self.bench, self.model.config.vocab_size
        prompt = torch.randint(words, (1, length), device=bench.device)
        with bench.attempt(f"{length} positions", method):
            # The first round allocates, compiles and records graphs.
            self._generate(start, prompt)
            rounds = [self._generate(start, prompt) for _ in range(1 if bench.simulates else 3)]
            first, later = self._check(prompt, rounds[-1][0])
            rate = self.steps / statistics.median(each[2] for each in rounds)
            bench.record(
                f"decoding after {length}",
                method,
                tokens_per_second=rate,
                share_of_bandwidth=rate * self._count_bytes(weight_bytes, length) / self.bandwidth,
                **later,
            )
            bench.record(
                f"prompt of {length}",
                method,
                tokens_per_second=length / statistics.median(each[1] for each in rounds),
                **first,
            )

    def count_own_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.model.parameters())


def time_generation(bench: Bench) -> None:
    job = _Generation(bench)
    with bench.attempt("llama", "diecast"):
        fast = bench.load("llama", list_weights(job.model))
        for length in job.lengths:
            job.measure("diecast", _with_own_cache(fast), length, fast.stats()["weight_bytes"])
        fast.synchronize()
    for length in job.lengths:
        job.measure("eager", _with_own_cache(job.model), length, job.count_own_bytes())


def time_compiled_generation(bench: Bench) -> None:
    """A step of its own, and for one length, because `torch.compile` takes minutes."""
    job = _Generation(bench)
    length = job.lengths[0]
    start = _with_static_cache(bench, job.model, length + job.steps)
    job.measure("torch.compile", start, length, job.count_own_bytes())

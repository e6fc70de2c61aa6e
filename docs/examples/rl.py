"""A policy-gradient loop: it trains, sends the weights, and samples from one compiled sampler.

The task is a toy. A small random Llama is rewarded for each even token that it writes.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

import torch
import transformers

import diecast
from diecast.transfer import Files, Manifest, Receiver, Sender

BATCH, PROMPT, ANSWER = 16, 2, 6


class Step(NamedTuple):
    reward: float
    gap: float
    """The largest difference between the trainer's and the sampler's log-probabilities."""
    update_share: float
    """The time to send, receive and fill, over that of compiling the sampler."""


def pick_log_probs(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return logits.float().log_softmax(-1).gather(-1, tokens[..., None])[..., 0]


class Learner(transformers.LlamaForCausalLM):  # type: ignore[no-untyped-call]
    """A subclass, so that its weights have the sampler's names."""

    def forward(self, ids: torch.Tensor, advantages: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = super().forward(ids, torch.ones_like(ids), use_cache=False).logits
        log_probs = pick_log_probs(logits[:, PROMPT - 1 : -1], ids[:, PROMPT:])
        return -(advantages[:, None] * log_probs).mean(), log_probs.detach()


def train(steps: int, folder: str, layers: int = 2) -> Iterator[Step]:
    config = transformers.LlamaConfig(
        num_hidden_layers=layers, hidden_size=64, intermediate_size=128, num_attention_heads=4
    )
    config.update({"vocab_size": 32, "eos_token_id": None})
    model = transformers.LlamaForCausalLM(config)  # type: ignore[no-untyped-call]
    learner = Learner(config)  # type: ignore[no-untyped-call]
    model.load_state_dict(learner.state_dict())
    prompts = torch.randint(config.vocab_size, (BATCH, PROMPT))

    example = torch.zeros(BATCH, PROMPT + ANSWER, dtype=torch.int64), torch.zeros(BATCH)
    policy = {"version": 1, "extends": ["bf16-training", "rl"]}
    trainer = diecast.compile(learner, example, policy=policy, train=True)
    optimiser = torch.optim.AdamW(trainer.parameters(), lr=0.003)
    start = time.perf_counter()
    sampler = diecast.compile(model, prompts, {"use_cache": True, "logits_to_keep": 1}, "rl")
    compile_seconds = time.perf_counter() - start
    manifest = Manifest.compile(model, prompts, policy="rl")
    sender, receiver = Sender(manifest, Files(folder)), Receiver(manifest, Files(folder))

    for step in range(steps):
        sampled = sampler.generate(
            prompts,
            do_sample=True,
            top_k=0,
            max_new_tokens=ANSWER,
            return_dict_in_generate=True,
            output_logits=True,
        )
        answers = sampled.sequences[:, PROMPT:]
        rewards = (answers % 2 == 0).float().mean(1)

        optimiser.zero_grad()
        loss, log_probs = trainer(sampled.sequences, rewards - rewards.mean())
        loss.backward()
        optimiser.step()

        start = time.perf_counter()
        # The buffers come from `learner`, and the trained parameters from `trainer`.
        sender.send(step, learner, trainer)
        receiver.receive()
        receiver.fill(sampler)
        share = (time.perf_counter() - start) / compile_seconds
        gap = log_probs.detach() - pick_log_probs(torch.stack(sampled.logits, 1), answers)
        yield Step(rewards.mean().item(), gap.abs().max().item(), share)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for index, step in enumerate(train(parser.parse_args().steps, folder)):
            print(
                f"step {index}: reward {step.reward:.2f}, log-probabilities within {step.gap:.4f}, "
                f"update in {step.update_share:.1%} of a compile"
            )


if __name__ == "__main__":
    main()

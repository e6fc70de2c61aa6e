"""Trains a tiny GPT-2 with `transformers.Trainer`, compiled or in PyTorch."""

from pathlib import Path

import torch
import transformers

import diecast
from models import randomized
from reference import through_scaled_e4m3

VOCABULARY, STEPS = 64, 6
FP8_BASE = {
    "version": 1,
    "rules": [
        {"module": "*.h.*", "kind": "weight", "storage": "fp8_e4m3:channel", "compute": "fp32"}
    ],
}


def build(lora=False, dropout=False):
    """The stock config made tiny, so its head is tied and its dropout is 0.1 unless turned off."""
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, n_positions=16)
    config.update({"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0})
    if not dropout:
        config.update({"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0})
    model = randomized(transformers.GPT2LMHeadModel(config))
    if lora:
        import peft

        adapter = peft.LoraConfig(
            r=4,
            lora_alpha=32,
            lora_dropout=0.1 if dropout else 0.0,
            target_modules=["c_attn", "c_fc"],
            fan_in_fan_out=True,
            task_type="CAUSAL_LM",
        )
        model = peft.get_peft_model(model, adapter)
    return model.train()


def round_base(model):
    """Gives PyTorch's model the weights that FP8_BASE stores."""
    for module in model.modules():
        if isinstance(module, transformers.pytorch_utils.Conv1D):
            module.weight.data = through_scaled_e4m3(module.weight.data, 0)
    return model


def make_texts(count, seed):
    """Runs of consecutive tokens, which a model learns within a few steps."""
    generator = torch.Generator().manual_seed(seed)
    starts, lengths = (torch.randint(*x, (count,), generator=generator) for x in ((1, 6), (3, 14)))
    return [{"input_ids": torch.arange(i, i + n)} for i, n in zip(starts, lengths, strict=True)]


def collate(texts):
    """Pads to the longest text, so that each batch has its own length."""
    ids = torch.nn.utils.rnn.pad_sequence([x["input_ids"] for x in texts], batch_first=True)
    labels = ids.masked_fill(ids == 0, -100)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def compile_for_trainer(model, policy=None):
    batch = collate(make_texts(2, seed=0))
    dynamic = {name: {0: "batch", 1: "length"} for name in batch}
    example = {**batch, "num_items_in_batch": torch.tensor(1)}
    return diecast.compile(model, (), example, policy, train=True, dynamic=dynamic, threads=1)


def make_arguments(folder, **changes):
    settings = {
        "max_steps": STEPS,
        "per_device_train_batch_size": 3,
        "per_device_eval_batch_size": 3,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.01,
        "weight_decay": 0.5,
        "max_grad_norm": 0.5,
        "logging_steps": 1,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "save_steps": STEPS // 2,
        "use_cpu": True,
        "disable_tqdm": True,
        "report_to": [],
    }
    return transformers.TrainingArguments(str(folder), **settings | changes)


def train(model, arguments, resume=False, kind=transformers.Trainer):
    """Gives `loss`, `grad_norm` and `eval_loss`, each as a list over the steps that have it."""
    trainer = kind(model, arguments, collate, make_texts(23, seed=1), make_texts(7, seed=2))
    middle = Path(arguments.output_dir) / f"checkpoint-{STEPS // 2}"
    trainer.train(str(middle) if resume else None)
    log = trainer.state.log_history
    return {key: [x[key] for x in log if key in x] for key in ("loss", "grad_norm", "eval_loss")}

"""Small models that return a loss, each with a batch for every rank."""

import torch
from torch import nn
from torch.nn import functional as F

from models import TOKENS, small_gpt2, small_llama, tokens

LABELLED = {**TOKENS, "labels": TOKENS["input_ids"]}


def text(rank):
    """Ranks differ in length, and some labels are ignored."""
    ids = tokens(2, 13 + rank)["input_ids"]
    return {"input_ids": ids, "labels": ids.masked_fill(ids % 7 == 0, -100)}


class Adapted(nn.Module):
    """A Linear layer under a LoRA adapter."""

    def __init__(self, base):
        super().__init__()
        self.base = base
        self.lora_A = nn.Linear(base.in_features, 3, bias=False)
        self.lora_B = nn.Linear(3, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + 2 * self.lora_B(self.lora_A(x))


def lora_llama():
    model = small_llama().requires_grad_(False)
    for attention in (layer.self_attn for layer in model.model.layers):
        attention.q_proj, attention.v_proj = Adapted(attention.q_proj), Adapted(attention.v_proj)
    return model


class Regression(nn.Module):
    """The mean square error of the model's first output."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, target, **inputs):
        caches = hasattr(getattr(self.model, "config", None), "use_cache")
        result = self.model(**inputs, **({"use_cache": False} if caches else {}))
        return F.mse_loss(result if torch.is_tensor(result) else result[0], target)


def _from_zoo(name):
    # diffusers takes seconds to import, which the ranks of FSDP2 need not wait for.
    import zoo

    family = zoo.ALL[name]
    model, inputs = family.module(), family.inputs()
    shape = zoo.outputs(model, inputs)[0].shape

    def batch(rank):
        return {"target": torch.randn(shape, generator=torch.manual_seed(rank)), **inputs}

    return Regression(model), batch, None


_LANGUAGE = {
    "tied-llama": lambda: small_llama(tied=True),
    "gpt2": small_gpt2,
    "lora-llama": lora_llama,
}


def build(name):
    """The same model at every call, the function from a rank to its batch, and the dynamic axes."""
    torch.manual_seed(0)
    return (_LANGUAGE[name](), text, LABELLED) if name in _LANGUAGE else _from_zoo(name)

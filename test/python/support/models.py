"""Small random models, and the policy that most tests put them under."""

import torch
import transformers

VOCABULARY = 211
TOKENS = {"input_ids": {0: "batch", 1: "length"}}


def fp8_rule(compute):
    return {"kind": ["weight", "embedding"], "storage": "fp8_e4m3:channel", "compute": compute}


def tokens(batch, length, vocabulary=VOCABULARY):
    generator = torch.Generator().manual_seed(batch * 1000 + length)
    return {"input_ids": torch.randint(vocabulary, (batch, length), generator=generator)}


def randomized(model):
    """Moves every parameter off its initial value: biases of 0 and scales of 1 hide faults."""
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def small_gpt2():
    config = transformers.GPT2Config(
        n_layer=2,
        n_embd=64,
        n_head=4,
        n_positions=48,
        vocab_size=VOCABULARY,
        bos_token_id=0,
        eos_token_id=0,
    )
    return randomized(transformers.GPT2LMHeadModel(config))


def small_llama(tied=False):
    config = transformers.LlamaConfig(
        num_hidden_layers=2,
        hidden_size=64,
        intermediate_size=176,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=VOCABULARY,
        tie_word_embeddings=tied,
    )
    return randomized(transformers.LlamaForCausalLM(config))


class Function(torch.nn.Module):
    """A module whose forward is `function` of its own parts, then of the tensors x and y."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_tensor = isinstance(part, torch.Tensor)
            setattr(self, name, torch.nn.Parameter(part) if is_tensor else part)

    def forward(self, x, y=None):
        return self.function(self, x) if y is None else self.function(self, x, y)

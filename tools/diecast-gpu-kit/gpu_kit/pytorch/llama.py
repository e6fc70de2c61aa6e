"""Makes a Llama of transformers, which only some steps need."""

from typing import Any

import torch

SMALL = {"layers": 1, "width": 128, "hidden": 192, "heads": 2, "key_heads": 1, "words": 160}


def make_llama(sizes: dict[str, int], dtype: torch.dtype, device: torch.device | str) -> Any:
    import transformers

    settings: dict[str, Any] = {
        "num_hidden_layers": sizes["layers"],
        "hidden_size": sizes["width"],
        "intermediate_size": sizes["hidden"],
        "num_attention_heads": sizes["heads"],
        "num_key_value_heads": sizes["key_heads"],
        "vocab_size": sizes["words"],
        "max_position_embeddings": 8192,
    }
    make: Any = transformers.AutoModelForCausalLM.from_config
    with torch.device(device):
        return make(transformers.LlamaConfig(**settings), dtype=dtype).eval()

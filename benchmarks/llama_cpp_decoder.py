"""A Llama of transformers in llama.cpp, with Q8_0 weights."""

import ctypes
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import torch
from torch import Tensor


def _write_gguf(model: Any, file: Path) -> None:
    config, architecture = model.config, gguf.MODEL_ARCH.LLAMA
    writer = gguf.GGUFWriter(file, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")

    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    kind = gguf.GGMLQuantizationType.Q8_0
    for name, parameter in model.named_parameters():
        values, target = parameter.detach().float(), names.get_name(name, [".weight"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features, and transformers the two halves of a head.
            values = (
                values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        if values.dim() == 1:
            writer.add_tensor(target, values.numpy())
        else:
            writer.add_tensor(target, gguf.quantize(values.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCppDecoder:
    def __init__(self, model: Any, capacity: int, folder: Path) -> None:
        _write_gguf(model, folder / "model.gguf")
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        weights = llama_cpp.llama_model_load_from_file(
            bytes(folder / "model.gguf"), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = capacity
        settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
        self.context = llama_cpp.llama_init_from_model(weights, settings)
        self.logits = ctypes.c_float * model.config.vocab_size

    def start(self, prompt: Tensor) -> Tensor:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        return self.step(prompt)

    def step(self, token: Tensor) -> Tensor:
        ids = (llama_cpp.llama_token * token.numel())(*token[0].tolist())
        if llama_cpp.llama_decode(self.context, llama_cpp.llama_batch_get_one(ids, len(ids))):
            raise RuntimeError("llama.cpp could not decode")
        first = llama_cpp.llama_get_logits_ith(self.context, -1).contents
        return torch.frombuffer(
            self.logits.from_address(ctypes.addressof(first)), dtype=torch.float32
        )

"""A decoding step compiled by IREE, from Diecast's unfused output in bf16."""

import re
from pathlib import Path
from typing import Any

import iree.runtime as runtime  # type: ignore[import-untyped]
import torch
import transformers
from decoders import CALL, ModuleDecoder
from measuring import BIN, IREE_COMPILE, run_command
from torch import Tensor

import diecast


class _Step(torch.nn.Module):
    """One token after a cache of fixed length, so that IREE has only static shapes."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, token: Tensor, cache: list[tuple[Tensor, Tensor]]) -> Any:
        past = transformers.DynamicCache(cache)
        mask = torch.ones(1, past.get_seq_length() + 1, dtype=torch.bool)
        return self.model(token, attention_mask=mask, past_key_values=past, **CALL).logits.float()


class IreeDecoder:
    """Each step starts from the prompt's cache again, which can only favour it."""

    def __init__(self, model: Any, prompt: Tensor, folder: Path) -> None:
        self.eager = ModuleDecoder(model)
        self.eager.start(prompt)
        past: Any = self.eager.cache
        cache = [(layer.keys, layer.values) for layer in past.layers]
        step = _Step(model)
        diecast.export(step, (prompt[:, :1], cache), path=folder)
        ir, program = folder / "upstream.mlir", folder / "step.vmfb"
        run_command(
            BIN / "diecast-opt", folder / "model.mlir", "--diecast-upstream-pipeline", "-o", ir
        )
        run_command(*IREE_COMPILE, ir, "-o", program)

        config = runtime.Config("local-task")
        self.device = config.device
        module = runtime.VmModule.copy_buffer(config.vm_instance, program.read_bytes())
        self.function = runtime.load_vm_module(module, config).forward
        tensors = dict(step.named_parameters()) | dict(step.named_buffers())
        tensors |= {f"cache.{i}.{j}": x for i, pair in enumerate(cache) for j, x in enumerate(pair)}
        names = re.findall(r'diecast\.(?:input|data) = "(.*?)"', ir.read_text())
        self.arguments = [self._upload(tensors[name]) for name in names[1:]]

    def _upload(self, tensor: Tensor) -> Any:
        """NumPy has no bf16, so the bits go as int16."""
        kinds = runtime.HalElementType
        kind = {torch.bfloat16: kinds.BFLOAT_16, torch.float32: kinds.FLOAT_32}[tensor.dtype]
        bits = (
            tensor.detach().contiguous().view(torch.int16 if tensor.itemsize == 2 else tensor.dtype)
        )
        return self.device.allocator.allocate_buffer_copy(
            runtime.MemoryType.DEVICE_LOCAL,
            runtime.BufferUsage.DEFAULT,
            self.device,
            bits.numpy(),
            kind,
        )

    def start(self, prompt: Tensor) -> Tensor:
        return self.eager.start(prompt)

    def step(self, token: Tensor) -> Tensor:
        return torch.from_numpy(self.function(token.numpy(), *self.arguments).to_host().copy())[
            0, 0
        ]

"""Draws weights on the spot, since the kit has no room for them."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

_LARGEST_CODE, _CODE_DEVIATION = 448, 96
# Attention that is spread evenly over many keys would hardly change the result. And if each of 32
# layers added as much as it reads, they would amplify rounding errors until those hid any fault.
_GAINS = {"q_proj": 2, "o_proj": 0.25, "down_proj": 0.25}


def draw_matrix(weight: torch.Tensor, gain: float = 1) -> None:
    """Fills [..., n, k] with values that are exact both in bf16 and in `fp8_e4m3:channel`.

    PyTorch and Diecast then compute with the same numbers. Each row is codes times a power of two,
    and holds the largest code, so that Diecast finds that power as its scale.
    """
    codes = torch.randn_like(weight).mul_(_CODE_DEVIATION).clamp_(-_LARGEST_CODE, _LARGEST_CODE)
    codes = codes.to(torch.float8_e4m3fn).to(weight.dtype)
    rows, depth = codes.view(-1, codes.shape[-1]), codes.shape[-1]
    index = torch.arange(len(rows), device=weight.device)
    rows[index, index % depth] = _LARGEST_CODE
    # Scales differ from row to row, so that a wrong one shows.
    unit = 2.0 ** math.floor(math.log2(gain / _CODE_DEVIATION / math.sqrt(depth)))
    rows.mul_(torch.randint(1, 3, (len(rows), 1), device=weight.device).to(rows.dtype) * unit)
    weight.copy_(codes)


def draw_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Fills the parameters so that activations stay near 1."""
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1:
            parameter.normal_(1, 0.1)
        elif "embed" in name:
            parameter.normal_()
        else:
            draw_matrix(parameter, next((g for part, g in _GAINS.items() if part in name), 1))
    return list_weights(model)


def list_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The buffers too, since a model that was exported without weights has no values for them."""
    return {name: x.detach() for name, x in (*model.named_parameters(), *model.named_buffers())}


@contextmanager
def computing_in_fp32(model: torch.nn.Module) -> Iterator[None]:
    """Widens each module of a bf16 model only while it runs, which takes little memory."""

    def widen(module: torch.nn.Module, *_: object) -> None:
        module.float()

    def narrow(module: torch.nn.Module, *_: object) -> None:
        module.bfloat16()

    with ExitStack() as hooks:
        for module in model.modules():
            if any(True for _ in module.parameters(recurse=False)):
                hooks.enter_context(module.register_forward_pre_hook(widen))
                hooks.enter_context(module.register_forward_hook(narrow))
        yield

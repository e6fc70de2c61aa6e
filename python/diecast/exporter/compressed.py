"""Takes apart a model that transformers has loaded with compressed-tensors.

That library wraps each `forward`, and widens all weights in the first call. What is traced is a
copy without its wrappers, and the fp8 weights reach the runtime as a checkpoint's do.
"""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from diecast.errors import ExportError

_ADDED = ("forward", "_original_forward_func", "quantization_scheme", "quantization_status")
_REMEDY = "build the model on the meta device, and pass the checkpoint as weights="


def is_compressed(model: object) -> bool:
    modules = model.modules() if isinstance(model, torch.nn.Module) else ()
    return any("quantization_scheme" in vars(module) for module in modules)


def _holds_codes(module: Any) -> bool:
    return "quantization_scheme" in vars(module) and module.quantization_status == "compressed"


def _check(path: str, module: Any) -> None:
    scheme, weight = module.quantization_scheme, getattr(module, "weight", None)
    if _holds_codes(module):
        is_known = weight is not None and weight.is_floating_point()
    else:
        rounds_activations = scheme.input_activations or scheme.output_activations
        is_known = module.quantization_status == "decompressed" and not rounds_activations
    if not is_known:
        raise ExportError(
            f"compressed-tensors packs the weights of '{path}', or rounds values as it runs; "
            f"{_REMEDY}"
        )


def _unwrap(module: Any, dtype: torch.dtype, copies: dict[int, Any]) -> Any:
    if id(module) in copies:
        return copies[id(module)]
    plain = copies[id(module)] = object.__new__(type(module))
    is_wrapped = not vars(module).keys().isdisjoint(_ADDED[1:])
    vars(plain).update({k: v for k, v in vars(module).items() if not (is_wrapped and k in _ADDED)})
    vars(plain).update(
        _parameters=dict(module._parameters),
        _buffers=dict(module._buffers),
        _modules={
            n: x if x is None else _unwrap(x, dtype, copies) for n, x in module._modules.items()
        },
        _forward_pre_hooks=copy.copy(module._forward_pre_hooks),
    )
    if hook := vars(plain).pop("ct_decompress_hook", None):
        plain._forward_pre_hooks.pop(hook.id, None)
    if "quantization_scheme" in vars(module):
        for table in (plain._parameters, plain._buffers):
            for name in [n for n in table if n.startswith(("weight_", "input_", "output_"))]:
                del table[name]
    if _holds_codes(module):
        wide = torch.empty(module.weight.shape, dtype=dtype, device="meta")
        plain.weight = torch.nn.Parameter(wide, requires_grad=False)
    return plain


def _write(model: Any, folder: Path) -> None:
    """The runtime's reader then checks the config and the scales, as for any checkpoint."""
    folder.mkdir()
    model.config.to_json_file(folder / "config.json")
    firsts: dict[object, tuple[str, torch.Tensor]] = {}
    for name, x in model.state_dict().items():
        firsts.setdefault((x.data_ptr(), x.shape) if x.numel() else name, (name, x.contiguous()))
    safetensors.torch.save_file(dict(firsts.values()), folder / "model.safetensors")


def unwrap_compressed(model: Any, folder: Path | None) -> tuple[torch.nn.Module, Path | None]:
    """The plain model, and `folder` if its weights are there and not in that model."""
    modules = {p: x for p, x in model.named_modules() if "quantization_scheme" in vars(x)}
    for path, module in modules.items():
        _check(path, module)
    if not hasattr(model, "hf_quantizer"):
        raise ExportError(
            f"expected compressed-tensors in a whole model that transformers has loaded; {_REMEDY}"
        )
    wide = (x.dtype for x in model.parameters() if x.is_floating_point() and x.itemsize > 1)
    plain = _unwrap(model, next(wide, torch.float32), {})
    if folder is None or not any(map(_holds_codes, modules.values())):
        return plain, None
    _write(model, folder)
    return plain, folder

"""Refuses a model whose weights another library has wrapped, before tracing takes them apart."""

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from diecast.errors import ExportError
from diecast.exporter.libraries import comes_from
from diecast.exporter.origin import strip_root


def check_plain_weights(model: torch.nn.Module, root: str) -> None:
    """torch.export replaces such a weight by its parts, and a failure would leave it so."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if not is_traceable_wrapper_subclass(tensor):
            continue
        found = f"a {type(tensor).__name__}; give the model as it was before that was wrapped"
        if comes_from("torchao", tensor):
            found = (
                f"torchao's {type(tensor).__name__}; give the model as it was before quantize_, "
                "and a policy that sets 'storage'"
            )
        elif comes_from("diecast", tensor):
            found = "an encoded one; give the model as it was before diecast.apply, and the policy"
        raise ExportError(f"expected a plain tensor for '{strip_root(name, root)}', found {found}")

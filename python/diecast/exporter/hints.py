"""Reads the lists in which a model says what must stay wide, each as its library reads it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch

from diecast.exporter.libraries import comes_from

_KEPT = "_keep_in_fp32_modules"
_KEPT_STRICTLY = "_keep_in_fp32_modules_strict"
_SKIPPED = "_skip_layerwise_casting_patterns"
_SENT_WIDE = "keep_in_fp32_for_weight_transfer"


@dataclass(frozen=True)
class PrecisionHint:
    kind: Literal["uncast", "fp32", "fp32 beside fp16", "fp32 on the wire"]
    source: str
    """The class and attribute that ask for it, with the list."""
    names: list[str]
    """Module paths for "uncast", and otherwise the names of tensors."""


def named_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters and buffers, under each of their names."""
    parameters = model.named_parameters(remove_duplicate=False)
    return {**dict(parameters), **dict(model.named_buffers(remove_duplicate=False))}


def _outermost(
    module: torch.nn.Module, wanted: Callable[[str, torch.nn.Module], Any], path: str = ""
) -> Iterator[tuple[str, torch.nn.Module]]:
    if wanted(path, module):
        yield path, module
        return
    for name, child in module.named_children():
        yield from _outermost(child, wanted, _join(path, name))


def _join(*paths: str) -> str:
    return ".".join(filter(None, paths))


def _modules_found(owner: torch.nn.Module, patterns: list[str]) -> list[str]:
    found = _outermost(owner, lambda path, _: any(re.search(p, path) for p in patterns))
    return [path for path, module in found if list(module.parameters())]


def _tensors_where(owner: torch.nn.Module, wanted: Callable[[str], Any]) -> list[str]:
    return [n for n, x in named_tensors(owner).items() if x.is_floating_point() and wanted(n)]


def _hints_of(owner: torch.nn.Module, attribute: str) -> Iterator[PrecisionHint]:
    value, source = getattr(owner, attribute), f"{type(owner).__name__}.{attribute}"
    if attribute == _SENT_WIDE:
        yield PrecisionHint("fp32 on the wire", source, _tensors_where(owner, value))
        return
    entries = [value] if isinstance(value, str) else sorted(value)
    source += f" = {entries!a}"
    if attribute == _SKIPPED:
        yield PrecisionHint("uncast", source, _modules_found(owner, entries))
    elif comes_from("diffusers", owner):
        yield PrecisionHint("uncast", source, _modules_found(owner, entries))
        yield PrecisionHint(
            "fp32", source, _tensors_where(owner, lambda n: {*n.split(".")} & {*entries})
        )
    else:
        pattern = re.compile("|".join(entry.replace("*", ".*") for entry in entries))
        always = attribute == _KEPT_STRICTLY or not comes_from("transformers", owner)
        yield PrecisionHint(
            "fp32" if always else "fp32 beside fp16", source, _tensors_where(owner, pattern.search)
        )


def precision_hints(model: torch.nn.Module) -> list[PrecisionHint]:
    """What the model, or the outermost of its parts that have such lists, asks for."""

    def owners(attribute: str) -> Iterator[tuple[str, torch.nn.Module]]:
        return _outermost(model, lambda _, module: getattr(module, attribute, None))

    return [
        PrecisionHint(hint.kind, hint.source, [_join(path, name) or "." for name in hint.names])
        for attribute in (_SKIPPED, _KEPT, _KEPT_STRICTLY, _SENT_WIDE)
        for path, owner in owners(attribute)
        for hint in _hints_of(owner, attribute)
        if hint.names
    ]

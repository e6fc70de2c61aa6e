"""Spells what a model asks to keep wide as a policy for its user to start from."""

import fnmatch
import json
import re
from collections.abc import Iterable

import torch

from diecast.exporter.hints import PrecisionHint, named_tensors, precision_hints

_FP32 = ["storage: fp32", "compute: fp32"]
_FIELDS = {
    "uncast": ["skip: true"],
    "fp32": _FP32,
    "fp32 beside fp16": _FP32,
    "fp32 on the wire": ["wire: fp32"],
}
_ADVICE = """\
# The exceptions that the model itself asks for. Later rules win, so general ones go first, such as
#   - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16}
version: 1
rules:
"""


def _pattern(name: str, others: Iterable[str]) -> str:
    """A pattern for `name` in every layer, unless that would also match one of `others`."""
    if not re.fullmatch(r"[\w.-]+", name):
        return f"re:^{re.escape(name)}$"
    folded = ".".join("*" if part.isdigit() else part for part in name.split("."))
    return name if fnmatch.filter(others, folded) else folded


def _rule(hint: PrecisionHint, model: torch.nn.Module) -> list[str]:
    by_module = hint.kind == "uncast"
    modules = dict(model.named_modules(remove_duplicate=False))
    others = (modules if by_module else named_tensors(model)).keys() - set(hint.names)
    patterns = dict.fromkeys(_pattern(name, others) for name in hint.names)
    return [
        "- module:" if by_module else "- name:",
        *(f"    - {json.dumps(pattern, ensure_ascii=False)}" for pattern in patterns),
        *(f"  {field}" for field in _FIELDS[hint.kind]),
    ]


def starter_policy(model: torch.nn.Module) -> str:
    is_bf16 = any(x.dtype == torch.bfloat16 for x in model.parameters())
    lines = []
    for hint in precision_hints(model):
        lines.append(f"# From {hint.source}")
        rule = _rule(hint, model)
        if hint.kind == "fp32 beside fp16":
            lines.append("# transformers applies this list only when the rest is fp16.")
            rule = [f"# {line}" for line in rule] if is_bf16 else rule
        lines += rule
    return _ADVICE + "".join(f"  {line}\n" for line in lines)

"""How types, constants, strings and affine maps are spelled in MLIR text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Final, Literal, TypeAlias

import sympy
import torch

from diecast.errors import ExportError

INDEX: Final = "index"

Element: TypeAlias = torch.dtype | Literal["index"]
Size: TypeAlias = int | sympy.Expr
"""A static extent, or an expression in the inputs' dynamic dimensions."""
Shape: TypeAlias = tuple[Size, ...]

_ELEMENT_TYPES: dict[Element, str] = {
    INDEX: "index",
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float32: "f32",
    torch.float64: "f64",
}
_BITS_TYPES = {2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


def element_type(dtype: Element) -> str:
    if dtype not in _ELEMENT_TYPES:
        raise ExportError(
            f"expected bool, a signed integer or a float of 16 bits or more, found {dtype}"
        )
    return _ELEMENT_TYPES[dtype]


def tensor_type(shape: Sequence[Size], dtype: Element) -> str:
    extents = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in shape)
    return f"tensor<{extents}{element_type(dtype)}>"


def literal(value: float, dtype: Element) -> str:
    """Spells `value`, converted to `dtype`, so that it parses back to the same bits."""
    if dtype == torch.bool:
        return "true" if value else "false"
    if dtype == INDEX or not dtype.is_floating_point:
        limits = torch.iinfo(torch.int64 if dtype == INDEX else dtype)
        if not limits.min - 1 < value < limits.max + 1:
            raise ExportError(f"expected a number that {dtype} can hold, found {value}")
        return str(int(value))
    rounded = torch.tensor(value, dtype=torch.float64, device="cpu").to(dtype)
    if not math.isfinite(rounded.item()):
        return f"0x{rounded.view(_BITS_TYPES[dtype.itemsize]).item():X}"
    digits = repr(rounded.item()) if dtype == torch.float64 else f"{rounded.item():.9g}"
    return digits if "." in digits else re.sub(r"(?=e)|$", ".0", digits, count=1)


def string(text: str) -> str:
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"
        for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'


def array(items: Iterable[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def affine_map(loops: int, results: Iterable[int | str]) -> str:
    """An integer result is that loop's index; a string is an affine expression."""
    dims = ", ".join(f"d{loop}" for loop in range(loops))
    spelled = ", ".join(f"d{r}" if isinstance(r, int) else r for r in results)
    return f"affine_map<({dims}) -> ({spelled})>"

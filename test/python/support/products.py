"""Models of many independent products by a weight, on values whose sums are exact.

Every term is a multiple of 2^-6 below 2^5, so fp32 holds any sum of them in any order. A right
kernel then gives the reference's very bits.
"""

import re
from dataclasses import dataclass, replace

import torch

from handwritten import write

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_LARGEST = {"fp8_e4m3": 448, "fp8_e5m2": 57344, "fp8_e4m3fnuz": 240}
PLAIN = [*DTYPES, *_LARGEST]
SCALED = [f"{element}:{per}" for element in _LARGEST for per in ("tensor", "channel", "block")]
SCALED += ["mxfp8", "mxfp8:floor"]


def _integers(generator, largest, *shape):
    return torch.randint(-largest, largest + 1, shape, generator=generator).float()


@dataclass(frozen=True)
class Product:
    """y = x * weight + bias. The weight is a window on a parameter with a margin all round."""

    n: int
    k: int
    format: str = "fp8_e4m3"
    compute: str = "bf16"
    axis: int = 1
    output: str = "fp32"
    bias: bool = False
    margin: tuple[int, int] = (0, 0)
    backward: bool = False

    def with_backward(self):
        """This product, and then the one that sums along the other axis of the same weight."""
        turned = {"n": self.k, "k": self.n, "axis": 1 - self.axis}
        return [self, replace(self, **turned, bias=False, backward=True)]

    @property
    def window(self):
        return (self.n, self.k) if self.axis else (self.k, self.n)

    @property
    def shape(self):
        return tuple(size + 2 * more for size, more in zip(self.window, self.margin, strict=True))

    def make_weight(self, generator):
        """Values that the format holds exactly, with scales that are powers of two."""
        weight = _integers(generator, 7, *self.shape) / 8
        if self.format in PLAIN:
            return weight
        element, _, scaling = self.format.partition(":")
        largest = _LARGEST.get(element, 448)
        lines = weight if self.axis else weight.T
        groups = {"tensor": lines.shape, "channel": (1, lines.shape[1]), "block": (128, 128)}
        features, positions = groups.get(scaling, (1, 32))
        # One value of each group is the format's largest, but for a power of two.
        lines[::features, ::positions] = largest / 2 ** largest.bit_length()
        factors = 2 ** _integers(generator, 1, *lines[::features, ::positions].shape)
        factors = factors.repeat_interleave(features, 0).repeat_interleave(positions, 1)
        lines *= factors[: lines.shape[0], : lines.shape[1]]
        return weight

    def spell(self, i):
        """The arguments and the ops of product i."""
        whole, window = list(self.shape), list(self.window)
        x, y = f"[?, {self.k}]f32", f"[?, {self.n}]f32"
        arguments = [f'%x{i}: {x} {{diecast.input = "x{i}"}}']
        if not self.backward:
            arguments.append(f'%w{i}: {whole}f32 {{diecast.param = "p{i}.weight"}}')
        weight = "(n, k)" if self.axis else "(k, n)"
        maps = ", ".join(f"affine_map<(m, n, k) -> {to}>" for to in ("(m, k)", weight, "(m, n)"))
        ops = f"""
          %v{i} = tensor.extract_slice %w{i - self.backward}[ {self.margin[0]} , {self.margin[1]} ]
              [ {window[0]} , {window[1]} ] [ 1 , 1 ] : {whole}f32 to {window}f32
          %m{i} = tensor.dim %x{i}, %c0 : {x}
          %e{i} = tensor.empty(%m{i}) : {y}
          %z{i} = linalg.fill ins(%zero : f32) outs(%e{i} : {y}) -> {y}
          %{"s" if self.bias else "y"}{i} = linalg.matmul indexing_maps = [{maps}]
              ins(%x{i}, %v{i} : {x}, {window}f32) outs(%z{i} : {y}) -> {y}"""
        if self.bias:
            arguments.append(f'%b{i}: [{self.n}]f32 {{diecast.param = "p{i}.bias"}}')
            ops += f"""
          %t{i} = linalg.broadcast ins(%b{i} : [{self.n}]f32) outs(%e{i} : {y}) dimensions = [0]
          %y{i} = arith.addf %s{i}, %t{i} : {y}"""
        return arguments, ops


class Products:
    """One model, in which each product has an input and an output of its own."""

    def __init__(self, folder, products, weights=None, rows=None):
        """`weights` replace those that are drawn. `rows` makes the row count static."""
        self.products = products
        self.generator = torch.Generator().manual_seed(0)
        self.weights = {}
        owners = [(i, p) for i, p in enumerate(products) if not p.backward]
        for i, product in owners:
            self.weights[f"p{i}.weight"] = product.make_weight(self.generator)
            bias = _integers(self.generator, 16, product.n) / 4
            if product.bias:
                self.weights[f"p{i}.bias"] = bias
        self.weights.update(weights or {})

        arguments, ops = zip(*(p.spell(i) for i, p in enumerate(products)), strict=True)
        types = ", ".join(f"[?, {p.n}]f32" for p in products)
        text = f"""func.func @forward({", ".join(", ".join(a) for a in arguments)}) -> ({types}) {{
          %c0 = arith.constant 0 : index
          %zero = arith.constant 0.0 : f32 {"".join(ops)}
          return {", ".join(f"%y{i}" for i in range(len(products)))} : {types}
        }}"""
        if rows:
            text = re.sub(r"tensor.empty\(%m\d+\)", "tensor.empty()", text.replace("?", str(rows)))
        rules = [
            {"name": f"p{i}.weight", "storage": p.format, "gather": p.format}
            | {"compute": p.compute, "output": p.output}
            for i, p in owners
        ]
        self.model = write(folder, text, self.weights).under(*rules)

    def inputs(self, rows):
        """`rows` has a count for each product."""
        pairs = enumerate(zip(self.products, rows, strict=True))
        return {f"x{i}": _integers(self.generator, 4, m, p.k) for i, (p, m) in pairs}

    def expect(self, inputs):
        results = []
        for i, p in enumerate(self.products):
            (row, column), (rows, columns) = p.margin, p.window
            weight = self.weights[f"p{i - p.backward}.weight"]
            weight = weight[row : row + rows, column : column + columns]
            total = inputs[f"x{i}"].double() @ (weight.T if p.axis else weight).double()
            if p.bias:
                total += self.weights[f"p{i}.bias"]
            results.append(total.float().to(DTYPES[p.output]).float())
        return results

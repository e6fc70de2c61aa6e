"""The models that the GPU kit checks and times, as MLIR and policies."""

import itertools
import json
from dataclasses import dataclass, replace
from typing import Any

# The largest whole number in a weight. Every smaller one is exact in the type, and for fp8 its
# ratio to the type's largest value is a power of two.
LARGEST = {"fp8_e4m3": 14, "fp8_e5m2": 7, "fp8_e4m3fnuz": 15, "bf16": 31, "fp16": 31, "fp32": 31}
SIGNIFICAND_BITS = {"bf16": 8, "fp16": 11, "fp32": 24}
SCALINGS = [":channel", ":tensor", ""]
# The formats whose scale varies along the sum, with the (n, k) of the values that share one.
GROUPS = {"fp8_e4m3:block": (128, 128), "mxfp8": (1, 32)}
# By the axis of the weight that is summed over.
ORIENTATIONS = {1: "nk", 0: "kn"}
# As (n, k).
SHAPES = [
    (256, 512),  # whole tiles
    (131, 77),  # rows that are not aligned
    (208, 1040),  # aligned rows, and partial tiles
    (144, 8448),  # deep enough for every tile to split its sum
    (17408, 64),  # more blocks than a GPU has multiprocessors
    (2, 2),  # an empty shard
]


@dataclass(frozen=True)
class Model:
    mlir: str
    policy: str
    # For a model that is checked, a line for each layer.
    layers: str = ""


@dataclass(frozen=True)
class Layer:
    """A Linear, whose epilogue is a bias, a rounding and a ReLU."""

    storage: str
    compute: str
    axis: int
    n: int
    k: int
    has_epilogue: bool
    role: str = ""
    """Tells apart the layers that read one input. A `gate` multiplies the next layer's result."""
    source: "Layer | None" = None
    """The earlier layer whose input it reads."""

    @property
    def name(self) -> str:
        storage = self.storage.replace(":", "_")
        name = f"{storage}_{self.compute}_{ORIENTATIONS[self.axis]}_{self.n}x{self.k}"
        return f"{self.role}_{name}" if self.role else name

    @property
    def output(self) -> str:
        return self.compute if self.has_epilogue else "fp32"

    def describe(self) -> str:
        group = GROUPS.get(self.storage, (1, self.k))
        largest = LARGEST[self.storage.replace("mxfp8", "fp8_e4m3").split(":")[0]]
        epilogue = (SIGNIFICAND_BITS[self.output], int(self.has_epilogue))
        names, is_gate = (self.name, (self.source or self).name), int(self.role == "gate")
        fields = (*names, self.n, self.k, *group, self.axis, largest, *epilogue, is_gate)
        return " ".join(map(str, fields)) + "\n"


def write_policy(*rules: dict[str, Any]) -> str:
    return json.dumps({"version": 1, "rules": rules})


def write_function(arguments: list[str], body: str, results: dict[str, str]) -> str:
    types = ", ".join(results.values())
    return f"""func.func @forward({", ".join(arguments)}) -> ({types}) {{
  %c0 = arith.constant 0 : index{body}
  return {", ".join(results)} : {types}
}}
"""


def write_weight_type(n: int, k: int, axis: int, dtype: str) -> str:
    return f"tensor<{n}x{k}x{dtype}>" if axis else f"tensor<{k}x{n}x{dtype}>"


def write_product(y: str, x: str, w: str, n: int, k: int, axis: int, dtype: str) -> str:
    """Defines `y` as `x` times `w`. `{y}.empty` and `{y}.zeros` have its type."""
    source, result = f"tensor<?x{k}x{dtype}>", f"tensor<?x{n}x{dtype}>"
    maps = ["m, k", "n, k" if axis else "k, n", "m, n"]
    return f"""
  {y}.rows = tensor.dim {x}, %c0 : {source}
  {y}.zero = arith.constant 0.0 : {dtype}
  {y}.empty = tensor.empty({y}.rows) : {result}
  {y}.zeros = linalg.fill ins({y}.zero : {dtype}) outs({y}.empty : {result}) -> {result}
  {y} = linalg.matmul
      indexing_maps = [{", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in maps)}]
      ins({x}, {w} : {source}, {write_weight_type(n, k, axis, dtype)})
      outs({y}.zeros : {result}) -> {result}"""


def write_epilogue(y: str, bias: str, n: int) -> str:
    """Defines `{y}.result`."""
    result = f"tensor<?x{n}xf32>"
    return f"""
  {y}.bias = linalg.broadcast ins({bias} : tensor<{n}xf32>) outs({y}.empty : {result})
      dimensions = [0]
  {y}.sum = arith.addf {y}, {y}.bias : {result}
  {y}.result = arith.maximumf {y}.sum, {y}.zeros : {result}"""


def build_suite(layers: list[Layer]) -> Model:
    arguments, body, results, rules, gate = [], "", {}, [], ""
    for i, layer in enumerate(layers):
        name, y, shape = layer.name, f"%y{i}", (layer.n, layer.k, layer.axis)
        x, result = f"%x{layers.index(layer.source or layer)}", f"tensor<?x{layer.n}xf32>"
        if not layer.source:
            arguments.append(f'{x}: tensor<?x{layer.k}xf32> {{diecast.input = "{name}"}}')
        weight = write_weight_type(*shape, "f32")
        arguments.append(f'%w{i}: {weight} {{diecast.param = "{name}.weight"}}')
        body += write_product(y, x, f"%w{i}", *shape, "f32")
        if layer.has_epilogue:
            arguments.append(f'%b{i}: tensor<{layer.n}xf32> {{diecast.param = "{name}.bias"}}')
            body += write_epilogue(y, f"%b{i}", layer.n)
            y += ".result"
        if gate:
            body += f"\n  %gated{i} = arith.mulf {gate}, {y} : {result}"
            y = f"%gated{i}"
        gate = y if layer.role == "gate" else ""
        if not gate:
            results[y] = result
        # By default a weight that is wider than its compute would be narrowed at loading.
        formats = {"storage": layer.storage, "gather": layer.storage}
        dtypes = {"compute": layer.compute, "output": layer.output}
        rules.append({"name": f"{name}.weight", **formats, **dtypes})
    lines = "".join(layer.describe() for layer in layers)
    return Model(write_function(arguments, body, results), write_policy(*rules), lines)


def build_quick_suite() -> Model:
    """Reaches every tile, and is small enough for a sanitizer or the simulator."""
    return build_suite(
        [
            Layer("fp8_e4m3:channel", "bf16", 1, 144, 528, has_epilogue=True),
            Layer("fp8_e5m2:tensor", "fp16", 0, 37, 77, has_epilogue=False),
            Layer("bf16", "fp32", 1, 2, 40, has_epilogue=False),
        ]
    )


def list_merged(storage: str, compute: str, axis: int, widths: list[int], k: int) -> list[Layer]:
    """Products of one input, which become one launch: q, k and v, or a gate and up."""
    is_gated = len(widths) == 2
    roles = ["gate", "up"] if is_gated else ["q", "k", "v"]
    first = Layer(storage, compute, axis, widths[0], k, is_gated, roles[0])
    others = zip(roles[1:], widths[1:], strict=True)
    return [first, *(replace(first, n=n, role=role, source=first) for role, n in others)]


def build_quick_merged_suite() -> Model:
    fp8 = ("fp8_e4m3:channel", "bf16", 1)
    return build_suite([*list_merged(*fp8, [48, 16, 16], 80), *list_merged(*fp8, [40, 40], 80)])


def build_merged_suite() -> Model:
    """Whole and partial tiles, split sums, and scales that vary along the sum."""
    return build_suite(
        [
            *list_merged("fp8_e4m3:channel", "bf16", 1, [512, 128, 128], 4096),
            *list_merged("fp8_e4m3:channel", "bf16", 1, [896, 896], 1024),
            *list_merged("bf16", "bf16", 0, [208, 72, 72], 1040),
            *list_merged("fp8_e4m3:block", "fp16", 1, [400, 400], 1040),
            *list_merged("fp8_e4m3:tensor", "fp32", 1, [131, 131], 77),
        ]
    )


def build_full_suites() -> dict[str, Model]:
    """Each element type meets each compute dtype and orientation, and each shape and scaling."""
    suites = {}
    for turn, (compute, axis) in enumerate(itertools.product(SIGNIFICAND_BITS, ORIENTATIONS)):
        # The kernel that is timed.
        layers = [Layer("fp8_e4m3:channel", compute, axis, 384, 1024, has_epilogue=False)]
        for i, element in enumerate(LARGEST):
            scaling = SCALINGS[(i + turn) % len(SCALINGS)] if element.startswith("fp8") else ""
            n, k = SHAPES[(turn - i) % len(SHAPES)]
            layers.append(Layer(element + scaling, compute, axis, n, k, (i + turn // 2) % 2 == 0))
        for i, storage in enumerate(GROUPS):
            layers.append(Layer(storage, compute, axis, 400, 1040, (i + turn) % 2 == 0))
        suites[f"{compute}-{ORIENTATIONS[axis]}"] = build_suite(layers)
    return suites


def write_fp8_policy(compute: str, *kinds: str) -> str:
    return write_policy({"kind": kinds, "storage": "fp8_e4m3:channel", "compute": compute})


def build_chain(axis: int, size: int = 8192, weights: int = 4, gemms: int = 16) -> Model:
    """Has more weights than L2 holds, and enough Linears to hide the cost of starting a run."""
    activation = f"tensor<?x{size}xbf16>"
    weight = write_weight_type(size, size, axis, "bf16")
    arguments = [f"%y0: {activation}"]
    arguments += [f'%w{i}: {weight} {{diecast.param = "l{i}.weight"}}' for i in range(weights)]
    body = "".join(
        write_product(f"%y{i + 1}", f"%y{i}", f"%w{i % weights}", size, size, axis, "bf16")
        for i in range(gemms)
    )
    mlir = write_function(arguments, body, {f"%y{gemms}": activation})
    return Model(mlir, write_fp8_policy("bf16", "weight"))

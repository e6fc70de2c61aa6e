"""Writes MLIR that has a model's modules, tensors and uses, and none of its other work."""

from collections.abc import Iterable, Mapping, Sequence

import torch

from diecast.inplace.uses import FLOATS, Held, Reading, Site, Uses, name_module

_ELEMENTS = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float64: "f64",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "i8",
    torch.bool: "i1",
}

Value = tuple[str, tuple[int, ...], torch.dtype]
"""Its name, shape and dtype."""
Loops = Sequence[int | str]
"""For each axis of an operand, the loop that runs along it, or an expression in the loops."""


def _quote(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(plain)}"'


def _quote_all(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(_quote, texts))}]"


def _spell(shape: Sequence[int], dtype: torch.dtype) -> str:
    return f"tensor<{''.join(f'{size}x' for size in shape)}{_ELEMENTS[dtype]}>"


def _list_classes(model: torch.nn.Module) -> str:
    entries = []
    for path, module in model.named_modules(remove_duplicate=False):
        bases = [base for base in type(module).__mro__ if issubclass(base, torch.nn.Module)]
        names = dict.fromkeys(base.__name__ for base in bases[:-1] or bases)
        entries.append(f"{_quote(name_module(path))} = {_quote_all(names)}")
    return ",\n".join(entries)


class _Function:
    def __init__(self) -> None:
        self.site = Site(".")
        self.arguments: list[str] = []
        self.lines: list[str] = []
        self.results: list[tuple[Value, str]] = []
        self._inputs: dict[str, str] = {}

    def take(self, shape: Sequence[int], dtype: torch.dtype, attributes: str = "") -> Value:
        """An argument. Those without attributes are shared."""
        name, spelt = f"%a{len(self.arguments)}", _spell(shape, dtype)
        if not attributes and spelt in self._inputs:
            return self._inputs[spelt], tuple(shape), dtype
        if not attributes:
            self._inputs[spelt] = name
        self.arguments.append(f"{name}: {spelt} {attributes}")
        return name, tuple(shape), dtype

    def give(self, value: Value, attributes: str = "") -> None:
        self.results.append((value, attributes))

    def _add(self, text: str, shape: Sequence[int], dtype: torch.dtype) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name, tuple(shape), dtype

    def make_zeros(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        spelt, element = _spell(shape, dtype), _ELEMENTS[dtype]
        zero = self._add(f"arith.constant 0.0 : {element}", (), dtype)[0]
        empty = self._add(f"tensor.empty() : {spelt}", shape, dtype)[0]
        fill = f"linalg.fill ins({zero} : {element}) outs({empty} : {spelt}) -> {spelt}"
        return self._add(fill, shape, dtype)

    def _add_generic(
        self, inputs: Sequence[tuple[Value, Loops]], start: Value, sums: int, body: str
    ) -> Value:
        """The result runs along the first loops, and the last `sums` are summed over."""
        name, shape, dtype = start
        operands = [*inputs, (start, range(len(shape)))]
        loops = ", ".join(f"d{loop}" for loop in range(len(shape) + sums))
        axes = (", ".join(x if isinstance(x, str) else f"d{x}" for x in a) for _, a in operands)
        maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in axes)
        kinds = _quote_all(["parallel"] * len(shape) + ["reduction"] * sums)
        names = ", ".join(value[0] for value, _ in inputs)
        types = ", ".join(_spell(*value[1:]) for value, _ in inputs)
        block = ", ".join(f"%e{i}: {_ELEMENTS[x[2]]}" for i, (x, _) in enumerate(operands))
        spelt = _spell(shape, dtype)
        return self._add(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = {kinds}, "
            f"diecast.scope = {_quote(self.site.module)}, "
            f"diecast.functions = {_quote_all(self.site.functions)}}} "
            f"ins({names} : {types}) outs({name} : {spelt}) {{ ^bb0({block}): {body} "
            f"linalg.yield %r : {_ELEMENTS[dtype]} }} -> {spelt}",
            shape,
            dtype,
        )

    def map(
        self,
        inputs: Sequence[tuple[Value, Loops]],
        shape: Sequence[int],
        dtype: torch.dtype,
        body: str,
    ) -> Value:
        empty = self._add(f"tensor.empty() : {_spell(shape, dtype)}", shape, dtype)
        return self._add_generic(inputs, empty, 0, body)

    def apply(self, op: str, value: Value, to: torch.dtype | None = None) -> Value:
        _, shape, dtype = value
        body = f"%r = {op} %e0 : {_ELEMENTS[dtype]}" + (f" to {_ELEMENTS[to]}" if to else "")
        return self.map([(value, range(len(shape)))], shape, to or dtype, body)

    def cast(self, value: Value, dtype: torch.dtype) -> Value:
        if value[2] not in (dtype, torch.float32):
            value = self.apply("arith.extf", value, torch.float32)
        return value if value[2] == dtype else self.apply("arith.truncf", value, dtype)

    def contract(
        self, left: tuple[Value, Loops], right: tuple[Value, Loops], shape: Sequence[int], sums: int
    ) -> Value:
        dtype = right[0][2]
        element = _ELEMENTS[dtype]
        body = f"%p = arith.mulf %e0, %e1 : {element} %r = arith.addf %e2, %p : {element}"
        return self._add_generic([left, right], self.make_zeros(shape, dtype), sums, body)

    def look_up(self, table: Value) -> Value:
        name, shape, dtype = table
        rest = range(1, len(shape))
        body = "%i0 = arith.index_cast %e0 : i64 to index "
        body += "".join(f"%i{axis} = linalg.index {axis} : index " for axis in rest)
        position = ", ".join(f"%i{axis}" for axis in range(len(shape)))
        body += f"%r = tensor.extract {name}[{position}] : {_spell(shape, dtype)}"
        return self.map([(self.take([2], torch.int64), [0])], (2, *shape[1:]), dtype, body)

    def multiply(self, weight: Value, reading: Reading) -> Value:
        summed = reading.summed
        is_stack = len(weight[1]) == 3 and summed in ((1,), (2,)) and not reading.is_convolution
        weight = self.cast(self.look_up(weight) if is_stack else weight, reading.dtype)
        shape = weight[1]
        kept = [axis for axis in range(len(shape)) if axis not in summed]
        # A stack has one row of activations for each pick, and other weights have two in all.
        rows = [] if is_stack else [2]
        loops = [len(rows) + [*kept, *summed].index(axis) for axis in range(len(shape))]
        sizes = [2, *(shape[axis] for axis in summed)]
        read: list[int | str] = [0, *(loops[axis] for axis in summed)]
        if reading.is_convolution:
            # The windows overlap.
            sizes, read = [*sizes[1:-1], sizes[-1] + 1], [*read[1:-1], f"d0 + d{read[-1]}"]
        result = [*rows, *(shape[axis] for axis in kept)]
        x = self.take(sizes, reading.dtype)
        return self.contract((x, read), (weight, loops), result, len(summed))

    def add_bias(self, product: Value, bias: Value) -> Value:
        """A bias of another shape than the features is cut down to its first value."""
        _, shape, dtype = product
        along: Loops = [len(shape) - 1] if bias[1] == shape[-1:] else ["0"] * len(bias[1])
        inputs = [(product, range(len(shape))), (self.cast(bias, dtype), along)]
        return self.map(inputs, shape, dtype, f"%r = arith.addf %e0, %e1 : {_ELEMENTS[dtype]}")

    def attend(self, projected: Value | None) -> Value:
        x = self.take([2, 2], torch.float32)
        if projected:
            first = self.cast(projected, torch.float32), ["0"] * len(projected[1])
            x = self.map([first], [2, 2], torch.float32, "%r = math.absf %e0 : f32")
        scores = self.contract((x, [0, 2]), (x, [1, 2]), [2, 2], 1)
        return self.contract((self.apply("math.exp", scores), [0, 2]), (x, [2, 1]), [2, 2], 1)


def _declare(held: Held, saved_format: str | None) -> str:
    attributes = [f"diecast.{'buffer' if held.is_buffer else 'param'} = {_quote(held.names[0])}"]
    if held.names[1:]:
        attributes.append(f"diecast.aliases = {_quote_all(held.names[1:])}")
    if saved_format:
        attributes.append(f"diecast.format = {_quote(saved_format)}")
    return f"{{{', '.join(attributes)}}}"


def _write_readings(
    function: _Function, uses: Uses, tensors: Mapping[Held, Value]
) -> dict[Reading | None, Value]:
    """Returns the result of each weight's product."""
    products: dict[Reading | None, Value] = {}
    biased = {reading.weight for reading in uses.readings}
    for reading in uses.readings:
        function.site, tensor = reading.site, tensors[reading.held]
        if reading.kind == "weight" and reading not in biased:
            products[reading] = function.multiply(tensor, reading)
            function.give(products[reading])
        elif weight := reading.weight:
            function.site = weight.site
            product = function.multiply(tensors[weight.held], weight)
            function.site = reading.site
            products[weight] = function.add_bias(product, tensor)
            function.give(products[weight])
        elif reading.kind == "embedding":
            function.give(function.look_up(tensor))
        elif reading.kind == "other":
            changed = function.apply("math.absf", tensor)
            function.give(function.multiply(changed, reading) if reading.summed else changed)
    return products


def _find_trainable(uses: Uses) -> list[Held]:
    """`from_pretrained` leaves every weight trainable, so that alone does not say that any trains.

    It does freeze some tables of positions, which is why only the weights of products count.
    """
    weights = (r.held for r in uses.readings if r.kind == "weight" and not r.held.is_buffer)
    if all(held.tensor.requires_grad for held in weights):
        return []
    floats = (held for held in uses.tensors if held.tensor.dtype in FLOATS.values())
    return [held for held in floats if held.tensor.requires_grad and not held.is_buffer]


def write_skeleton(
    model: torch.nn.Module, uses: Uses, attending: Iterable[str], formats: Mapping[Held, str]
) -> str:
    """`attending` may run attention beside the call's, and `formats` those of a checkpoint."""
    function = _Function()
    tensors = {
        held: function.take(held.tensor.shape, held.tensor.dtype, _declare(held, formats.get(held)))
        for held in uses.tensors
        if held.tensor.dtype in _ELEMENTS
    }
    products = _write_readings(function, uses, tensors)
    for function.site in uses.sites:
        function.give(function.apply("math.absf", function.take([2], torch.float32)))
    projections = {path: attention.projection for path, attention in uses.attentions.items()}
    for path, projection in (dict.fromkeys(attending) | projections).items():
        function.site = Site(path)
        function.give(function.attend(products.get(projection)))
    for held in _find_trainable(uses):
        gradient = function.make_zeros(held.tensor.shape, held.tensor.dtype)
        function.give(gradient, f"{{diecast.grad = {_quote(held.names[0])}}}")
    types = [_spell(*value[1:]) for value, _ in function.results]
    results = (f"{spelt} {more}" for spelt, (_, more) in zip(types, function.results, strict=True))
    lines = [
        f"module attributes {{diecast.modules = {{{_list_classes(model)}}}}} {{",
        "func.func @forward(",
        ",\n".join(function.arguments),
        ") -> (",
        ",\n".join(results),
        ") {",
        *function.lines,
        f"return {', '.join(value[0] for value, _ in function.results)} : {', '.join(types)}",
        "}}",
    ]
    return "\n".join(lines) + "\n"

"""Models of products that share an input, on the exact values of products.py."""

import itertools
from dataclasses import dataclass

import torch

from handwritten import write
from products import DTYPES, Product


@dataclass(frozen=True)
class Siblings:
    """One product for each of `widths`. Those whose number is in `biased` have a bias."""

    widths: tuple[int, ...]
    k: int
    format: str = "fp8_e4m3:channel"
    compute: str = "bf16"
    axis: int = 1
    output: str = "fp32"
    biased: tuple[int, ...] = ()
    # The weights are windows on one parameter, each this much further along the contraction.
    skew: int | None = None
    # The only result is first * second - first + residual.
    gated: bool = False

    def orient(self, features, positions):
        return [features, positions] if self.axis else [positions, features]

    @property
    def parameters(self):
        """As products that would read the whole of each."""
        if self.skew is None:
            return [Product(n, self.k, self.format, axis=self.axis) for n in self.widths]
        k = self.k + self.skew * (len(self.widths) - 1)
        return [Product(sum(self.widths), k, self.format, axis=self.axis)]

    @property
    def windows(self):
        """For each product: its parameter's number, and where it begins and how far it goes."""
        starts = itertools.accumulate(self.widths, initial=0)
        for j, (n, start) in enumerate(zip(self.widths, starts, strict=False)):
            owner, corner = (j, (0, 0)) if self.skew is None else (0, (start, j * self.skew))
            yield owner, self.orient(*corner), self.orient(n, self.k)

    def spell(self, i):
        """The arguments, the ops and the results' types by name, for group i."""
        x = f"[?, {self.k}]f32"
        wholes = [f"{list(p.shape)}f32" for p in self.parameters]
        arguments = [f'%x{i}: {x} {{diecast.input = "x{i}"}}']
        for j, whole in enumerate(wholes):
            arguments.append(f'%w{i}_{j}: {whole} {{diecast.param = "g{i}.p{j}.weight"}}')
        weight = "(n, k)" if self.axis else "(k, n)"
        maps = ", ".join(f"affine_map<(m, n, k) -> {to}>" for to in ("(m, k)", weight, "(m, n)"))
        ops, results = f"\n%m{i} = tensor.dim %x{i}, %c0 : {x}", {}
        for j, (owner, corner, window) in enumerate(self.windows):
            it, n = f"{i}_{j}", self.widths[j]
            y = results[f"%y{it}"] = f"[?, {n}]f32"
            ops += f"""
              %v{it} = tensor.extract_slice %w{i}_{owner}[ {corner[0]} , {corner[1]} ]
                  [ {window[0]} , {window[1]} ] [ 1 , 1 ] : {wholes[owner]} to {window}f32
              %e{it} = tensor.empty(%m{i}) : {y}
              %z{it} = linalg.fill ins(%zero : f32) outs(%e{it} : {y}) -> {y}
              %{"s" if j in self.biased else "y"}{it} = linalg.matmul indexing_maps = [{maps}]
                  ins(%x{i}, %v{it} : {x}, {window}f32) outs(%z{it} : {y}) -> {y}"""
            if j in self.biased:
                arguments.append(f'%b{it}: [{n}]f32 {{diecast.param = "g{i}.p{j}.bias"}}')
                ops += f"""
              %t{it} = linalg.broadcast ins(%b{it} : [{n}]f32) outs(%e{it} : {y}) dimensions = [0]
              %y{it} = arith.addf %s{it}, %t{it} : {y}"""
        if self.gated:
            arguments.append(f'%r{i}: {y} {{diecast.input = "r{i}"}}')
            ops += f"""
              %p{i} = arith.mulf %y{i}_0, %y{i}_1 : {y}
              %d{i} = arith.subf %p{i}, %y{i}_0 : {y}
              %h{i} = arith.addf %d{i}, %r{i} : {y}"""
            results = {f"%h{i}": y}
        return arguments, ops, results


class Groups:
    """One model, in which each group of siblings has an input of its own."""

    def __init__(self, folder, groups):
        self.groups = groups
        self.generator = torch.Generator().manual_seed(0)
        self.weights, rules = {}, []
        arguments, ops, results = [], "", {}
        for i, group in enumerate(groups):
            for j, parameter in enumerate(group.parameters):
                self.weights[f"g{i}.p{j}.weight"] = parameter.make_weight(self.generator)
            for j in group.biased:
                self.weights[f"g{i}.p{j}.bias"] = self.draw(group.widths[j]) / 4
            rules.append(
                {"name": f"g{i}.*.weight", "storage": group.format, "gather": group.format}
                | {"compute": group.compute, "output": group.output}
            )
            its_arguments, its_ops, its_results = group.spell(i)
            arguments += its_arguments
            ops += its_ops
            results |= its_results
        types = ", ".join(results.values())
        text = f"""func.func @forward({", ".join(arguments)}) -> ({types}) {{
          %c0 = arith.constant 0 : index
          %zero = arith.constant 0.0 : f32 {ops}
          return {", ".join(results)} : {types}
        }}"""
        self.model = write(folder, text, self.weights).under(*rules)

    def draw(self, *shape):
        return torch.randint(-4, 5, shape, generator=self.generator).float()

    def inputs(self, rows):
        """`rows` has a count for each group."""
        inputs = {}
        for i, (group, m) in enumerate(zip(self.groups, rows, strict=True)):
            inputs[f"x{i}"] = self.draw(m, group.k)
            if group.gated:
                inputs[f"r{i}"] = self.draw(m, group.widths[0])
        return inputs

    def expect(self, inputs):
        """Each result, after the group that it belongs to."""
        for i, group in enumerate(self.groups):
            results = []
            for j, (owner, (row, column), (rows, columns)) in enumerate(group.windows):
                weight = self.weights[f"g{i}.p{owner}.weight"].double()
                weight = weight[row : row + rows, column : column + columns]
                total = inputs[f"x{i}"].double() @ (weight.T if group.axis else weight)
                total += self.weights.get(f"g{i}.p{j}.bias", 0)
                results.append(total.float().to(DTYPES[group.output]).float())
            if group.gated:
                results = [results[0] * results[1] - results[0] + inputs[f"r{i}"]]
            yield from ((group, result) for result in results)

"""Stacks of experts, of which each row picks one: on the CPU and in the simulator."""

import pytest
import torch

from gpu import count_bytes, simulate
from handwritten import write
from products import Product

EXPERTS = 5
IR = """
func.func @forward(%x: [?, {k}]f32 {{diecast.input = "x"}}, %ids: [?]i64 {{diecast.input = "ids"}},
    %w: [{e}, {a}, {b}]f32 {{diecast.param = "experts.weight"}}) -> [?, {n}]f32 {{
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %ids, %c0 : [?]i64
  %room = tensor.empty(%m) : [?, {a}, {b}]f32
  %picked = linalg.generic {{iterator_types = ["parallel", "parallel", "parallel"],
      indexing_maps = [affine_map<(s, a, b) -> (s)>, affine_map<(s, a, b) -> (s, a, b)>]}}
      ins(%ids : [?]i64) outs(%room : [?, {a}, {b}]f32) {{
  ^bb0(%id: i64, %out: f32):
    %expert = arith.index_cast %id : i64 to index
    %i = linalg.index 1 : index
    %j = linalg.index 2 : index
    %value = tensor.extract %w[%expert, %i, %j] : [{e}, {a}, {b}]f32
    linalg.yield %value : f32
  }} -> [?, {a}, {b}]f32
  %empty = tensor.empty(%m) : [?, {n}]f32
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : [?, {n}]f32) -> [?, {n}]f32
  %y = linalg.contract indexing_maps = [affine_map<(s, n, k) -> (s, k)>,
      affine_map<(s, n, k) -> {order}>, affine_map<(s, n, k) -> (s, n)>]
      ins(%x, %picked : [?, {k}]f32, [?, {a}, {b}]f32) outs(%zeros : [?, {n}]f32) -> [?, {n}]f32
  return %y : [?, {n}]f32
}}"""


class Stack:
    """A model of one stack, on values whose sums are exact."""

    def __init__(self, folder, product):
        self.product = product
        generator = torch.Generator().manual_seed(0)
        self.weight = torch.stack([product.make_weight(generator) for _ in range(EXPERTS)])
        (a, b), order = product.shape, "(s, n, k)" if product.axis else "(s, k, n)"
        text = IR.format(e=EXPERTS, a=a, b=b, n=product.n, k=product.k, order=order)
        rule = {"storage": product.format, "compute": product.compute, "output": "fp32"}
        self.model = write(folder, text, {"experts.weight": self.weight})
        self.model = self.model.under({"kind": "weight", **rule})

    def inputs(self, ids):
        x = torch.randint(-4, 5, (len(ids), self.product.k)).float()
        return {"x": x, "ids": torch.as_tensor(ids, dtype=torch.int64)}

    def expect(self, inputs):
        matrices = self.weight.mT if self.product.axis else self.weight
        every = inputs["x"].double() @ matrices.double()
        return every[inputs["ids"], torch.arange(len(inputs["ids"]))].float()


@pytest.mark.parametrize(
    ("product", "gpu"),
    [
        (Product(70, 576, "fp8_e4m3:channel", "bf16"), "sm_80"),
        (Product(144, 200, "fp8_e4m3:block", "fp16", axis=0), "sm_90a"),
        (Product(33, 80, "mxfp8", "fp32"), "sm_89"),
        (Product(21, 37, "bf16", "bf16", axis=0), "sm_90a"),
    ],
    ids=lambda value: getattr(value, "format", value),
)
def test_each_row_gets_its_own_expert(tmp_path, product, gpu):
    stack = Stack(tmp_path, product)
    (parameter,) = stack.model.explain()["parameters"]
    assert (parameter["kind"], parameter["uses"][0]["fused"]) == ("weight", True)
    on_cpu, unfused = stack.model.compile(), stack.model.compile("--unfused")
    on_gpu = stack.model.compile("--target", gpu, "--ptx-only")
    routings = [[], [3], [4] * 40 + [0], torch.randint(5, (100,)), torch.randint(1, 3, (400,))]
    for ranks, ids in enumerate(routings, start=1):
        inputs = stack.inputs(ids)
        wanted = stack.expect(inputs)
        assert torch.equal(on_cpu.run(inputs, "--ranks", ranks)[0], wanted)
        assert torch.equal(unfused.run(inputs)[0], wanted)
        assert torch.equal(simulate(on_gpu, inputs, "--ranks", ranks)[0][0], wanted)

    for wrong in (-1, EXPERTS):
        inputs = stack.inputs([0, wrong])
        assert "out of range" in on_cpu.fail(inputs)
        assert "out of range" in unfused.fail(inputs)
        assert "out of range" in on_gpu.fail(inputs, "--simulate")
    fewer = {**stack.inputs([0, 1, 2]), "x": torch.ones(2, product.k)}
    assert "size" in on_gpu.fail(fewer, "--simulate")


def test_only_the_chosen_experts_are_read(tmp_path):
    stack = Stack(tmp_path, Product(64, 512, "fp8_e4m3"))
    _, counters = simulate(stack.model, stack.inputs([1, 3, 1, 1]), "--target", "sm_80")
    assert count_bytes(counters, "weights", "read") == 2 * 64 * 512

"""Every way to write a weight contraction gives einsum's result on the rounded weight."""

import pytest
import torch

import handwritten
from driver import Model
from reference import through_scaled_e4m3

EXTENTS = {"b": 2, "m": 3, "n": 5, "o": 2, "k": 7, "l": 4, "u": 1, "v": 1}


def shape(letters):
    return [EXTENTS[letter] for letter in letters]


def contraction(equation, weight_at, start):
    """IR for an einsum that adds to `start`, where the letters b and m are dynamic in the input."""
    operands, result = equation.split("->")
    terms = [*operands.split(","), result]
    loops = sorted(set(operands) - {","})
    maps = ", ".join(f"affine_map<({','.join(loops)}) -> ({','.join(t)})>" for t in terms)
    types = [f"{shape(term)}f32" for term in terms]
    dynamic = ["?" if c in "bm" else EXTENTS[c] for c in terms[1 - weight_at]]
    types[1 - weight_at] = f"[{', '.join(map(str, dynamic))}]f32"
    names = "%x, %w" if weight_at else "%w, %x"
    return f"""
    func.func @f(%x: {types[1 - weight_at]}, %w: {types[weight_at]} {{diecast.param = "w"}})
        -> {types[2]} {{
      %z = arith.constant dense<{start}> : {types[2]}
      %y = linalg.contract indexing_maps = [{maps}]
          ins({names} : {types[0]}, {types[1]}) outs(%z : {types[2]}) -> {types[2]}
      return %y : {types[2]}
    }}"""


@pytest.mark.parametrize(
    ("equation", "weight_at", "fused"),
    [
        ("mk,nk->mn", 1, True),
        ("mk,kn->mn", 1, True),
        ("km,nk->mn", 1, True),
        ("nk,km->nm", 0, True),
        ("bmk,nk->mnb", 1, True),
        ("k,nk->n", 1, True),
        ("mk,k->m", 1, True),
        ("k,k->", 1, True),
        ("mkl,nkl->mn", 1, True),
        ("mlk,nkl->mn", 1, True),
        ("mk,kno->mno", 1, True),
        ("mk,kno->omn", 1, True),
        ("mu,vu->mv", 1, True),
        ("mu,un->mn", 1, True),
        ("mk,nok->mno", 1, False),
        ("mkl,knl->mn", 1, False),
        ("bmk,bnk->bmn", 1, False),
    ],
)
@pytest.mark.parametrize("start", [0.0, 1.5])
def test_an_einsum_on_three_ranks(tmp_path, equation, weight_at, fused, start):
    operands, result = equation.split("->")
    terms = operands.split(",")
    x, w = torch.randn(shape(terms[1 - weight_at])), torch.randn(shape(terms[weight_at]))
    model = handwritten.write(tmp_path, contraction(equation, weight_at, start), {"w": w})
    model = model.under({"name": "w", "storage": "fp8_e4m3:channel"})
    summed = [
        axis for axis, c in enumerate(terms[weight_at]) if c not in result and w.shape[axis] > 1
    ]
    rounded = through_scaled_e4m3(w, summed) if summed else w
    expected = torch.einsum(equation, *([x, rounded] if weight_at else [rounded, x])) + start

    assert model.explain()["parameters"][0]["uses"][0]["fused"] == fused
    (actual,) = model.run(handwritten.positional(x), "--ranks", 3)
    torch.testing.assert_close(actual, expected)


def test_two_weights_multiply_each_other(tmp_path):
    a, b = torch.randn(3, 4), torch.randn(4, 5)
    text = """
    func.func @f(%a: [3,4]f32 {diecast.param = "a"},
                 %b: [4,5]f32 {diecast.param = "b"}) -> [3,5]f32 {
      %z = arith.constant dense<0.0> : [3,5]f32
      %y = linalg.matmul ins(%a, %b : [3,4]f32, [4,5]f32) outs(%z : [3,5]f32) -> [3,5]f32
      return %y : [3,5]f32
    }"""
    model = handwritten.write(tmp_path, text, {"a": a, "b": b})
    (actual,) = model.under({"name": "*", "storage": "fp16"}).run({}, "--ranks", 2)
    torch.testing.assert_close(actual, a.half().float() @ b.half().float())


@pytest.mark.parametrize("options", [(), ("--unfused",)])
def test_a_bias_is_added_before_the_one_rounding(tmp_path, options):
    # 256 + 1 rounds to 256 in bf16, so rounding first would give 256, not 258.
    text = """
    func.func @f(%x: [1,2]bf16, %w: [2,1]bf16 {diecast.param = "w"},
                 %b: [1]bf16 {diecast.param = "b"}) -> [1,1,1]bf16 {
      %z = arith.constant dense<0.0> : [1,1]f32
      %sum = linalg.matmul ins(%x, %w : [1,2]bf16, [2,1]bf16) outs(%z : [1,1]f32) -> [1,1]f32
      %y = arith.truncf %sum : [1,1]f32 to [1,1]bf16
      %shape = arith.constant dense<1> : [3]i64
      %y3 = tensor.reshape %y(%shape) : ([1,1]bf16, [3]i64) -> [1,1,1]bf16
      %b3 = tensor.reshape %b(%shape) : ([1]bf16, [3]i64) -> [1,1,1]bf16
      %r = linalg.add ins(%b3, %y3 : [1,1,1]bf16, [1,1,1]bf16)
          outs(%y3 : [1,1,1]bf16) -> [1,1,1]bf16
      return %r : [1,1,1]bf16
    }"""
    weights = {"w": torch.ones(2, 1).bfloat16(), "b": torch.ones(1).bfloat16()}
    x = torch.tensor([[256.0, 1.0]]).bfloat16()
    (actual,) = handwritten.write(tmp_path, text, weights).run({"input0": x}, *options)
    assert actual.item() == 258


def test_the_models_own_narrowing_of_a_weight_stays(tmp_path):
    text = """
    func.func @f(%x: [1,1]bf16, %w: [1,1]f32 {diecast.param = "w"}) -> [1,1]f32 {
      %n = arith.truncf %w : [1,1]f32 to [1,1]bf16
      %z = arith.constant dense<0.0> : [1,1]f32
      %y = linalg.matmul ins(%x, %n : [1,1]bf16, [1,1]bf16) outs(%z : [1,1]f32) -> [1,1]f32
      return %y : [1,1]f32
    }"""
    model = handwritten.write(tmp_path, text, {"w": torch.tensor([[1 + 2.0**-10]])})
    model = model.under({"name": "w", "compute": "fp32"})
    assert model.run({"input0": torch.ones(1, 1).bfloat16()})[0].item() == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_an_exported_bias_is_a_bias_in_every_dtype(tmp_path, dtype):
    inputs = {"input": torch.randn(2, 3, 4).to(dtype)}
    model = Model.export(torch.nn.Linear(4, 5).to(dtype), inputs, tmp_path / "out")
    assert [p["kind"] for p in model.explain()["parameters"]] == ["weight", "bias"]


def test_a_tensor_that_the_checkpoint_holds_in_fp8_stays_so(tmp_path):
    x, w = torch.randn(3, 7), torch.randn(5, 7).to(torch.float8_e5m2)
    model = handwritten.write(tmp_path, contraction("mk,nk->mn", 1, 0.0), {"w": w})
    assert model.explain("--weights", model.folder)["parameters"][0]["storage"] == "fp8_e5m2"
    torch.testing.assert_close(model.run({"input0": x})[0], x @ w.float().T)


MATMUL = """{indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
    affine_map<(m, n, k) -> (m, n)>], iterator_types = ["parallel", "parallel", "reduction"]}"""
BIAS = """{indexing_maps = [affine_map<(m, n) -> (n)>, affine_map<(m, n) -> (m, n)>],
    iterator_types = ["parallel", "parallel"]}"""


def test_a_narrowing_in_the_body_stays_and_an_fma_contracts(tmp_path):
    text = f"""
    func.func @f(%x: [3,8]f32, %w: [8,5]f32 {{diecast.param = "w"}}) -> [3,5]f32 {{
      %z = arith.constant dense<0.0> : [3,5]f32
      %y = linalg.generic {MATMUL} ins(%x, %w : [3,8]f32, [8,5]f32) outs(%z : [3,5]f32) {{
      ^bb0(%a: f32, %b: f32, %sum: f32):
        %a16 = arith.truncf %a : f32 to bf16
        %b16 = arith.truncf %b : f32 to bf16
        %a32 = arith.extf %a16 : bf16 to f32
        %b32 = arith.extf %b16 : bf16 to f32
        %next = math.fma %a32, %b32, %sum : f32
        linalg.yield %next : f32
      }} -> [3,5]f32
      return %y : [3,5]f32
    }}"""
    x, w = torch.randn(3, 8), torch.randn(8, 5)
    model = handwritten.write(tmp_path, text, {"w": w})
    (use,) = model.explain()["parameters"][0]["uses"]
    assert (use["kind"], use["compute"], use["fused"]) == ("weight", "bf16", True)
    expected = x.bfloat16().float() @ w.bfloat16().float()
    torch.testing.assert_close(model.run({"input0": x})[0], expected)


def test_a_bias_is_found_inside_a_larger_op(tmp_path):
    text = f"""
    func.func @f(%x: [1,2]f32, %w: [2,1]f32 {{diecast.param = "w"}},
                 %b: [1]f32 {{diecast.param = "b"}}) -> [1,1]f32 {{
      %z = arith.constant dense<0.0> : [1,1]f32
      %y = linalg.matmul ins(%x, %w : [1,2]f32, [2,1]f32) outs(%z : [1,1]f32) -> [1,1]f32
      %r = linalg.generic {BIAS} ins(%b : [1]f32) outs(%y : [1,1]f32) {{
      ^bb0(%bias: f32, %sum: f32):
        %biased = arith.addf %bias, %sum : f32
        %negated = arith.negf %biased : f32
        linalg.yield %negated : f32
      }} -> [1,1]f32
      return %r : [1,1]f32
    }}"""
    model = handwritten.write(tmp_path, text, {"w": torch.ones(2, 1), "b": torch.ones(1)})
    model = model.under({"kind": "weight", "compute": "bf16"})
    assert [use["kind"] for use in model.explain()["parameters"][1]["uses"]] == ["bias"]
    assert model.run({"input0": torch.tensor([[256.0, 1.0]])})[0].item() == -258


def test_a_mask_in_the_destination_is_added_after_the_rounding(tmp_path):
    text = """
    !t = [2,2]f32
    func.func @f(%x: !t, %mask: !t, %w: !t {diecast.param = "q.weight"}) -> !t {
      %z = arith.constant dense<0.0> : !t
      %q = linalg.matmul ins(%x, %w : !t, !t) outs(%z : !t) -> !t
      %s = linalg.matmul ins(%q, %x : !t, !t) outs(%mask : !t) -> !t
      %p = linalg.softmax dimension(1) ins(%s : !t) outs(%z : !t) -> !t
      %y = linalg.matmul ins(%p, %x : !t, !t) outs(%z : !t) -> !t
      return %y : !t
    }"""
    model = handwritten.write(tmp_path, text, {"q.weight": torch.eye(2)})
    inputs = handwritten.positional(torch.eye(2), torch.full((2, 2), -1e9))
    (actual,) = model.under({"kind": "weight", "compute": "fp16"}).run(inputs)
    assert actual.tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_a_narrow_destination_still_sums_in_fp32(tmp_path):
    text = """
    func.func @f(%x: [1000]bf16) -> []bf16 {
      %z = arith.constant dense<0.0> : []bf16
      %y = linalg.dot ins(%x, %x : [1000]bf16, [1000]bf16) outs(%z : []bf16) -> []bf16
      return %y : []bf16
    }"""
    model = handwritten.write(tmp_path, text)
    assert model.run({"input0": torch.ones(1000).bfloat16()})[0].item() == 1000

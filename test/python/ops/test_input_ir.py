"""Upstream ops that the exporter does not write still run, and bad sizes or indices are errors."""

import pytest
import torch

import handwritten
from handwritten import positional
from reference import same_bits, through_e4m3


def test_a_loop_reuses_a_weight(tmp_path):
    text = """
    func.func @f(%x: [?,4]f32, %w: [4,4]f32 {diecast.param = "w"}) -> [?,4]f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %zero = arith.constant 0.0 : f32
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> [?,4]f32 {
        %e = tensor.empty() : [4,4]f32
        %t = linalg.transpose ins(%w : [4,4]f32) outs(%e : [4,4]f32) permutation = [1, 0]
        %z = linalg.fill ins(%zero : f32) outs(%h : [?,4]f32) -> [?,4]f32
        %y = linalg.matmul ins(%h, %t : [?,4]f32, [4,4]f32) outs(%z : [?,4]f32) -> [?,4]f32
        %a = math.tanh %y : [?,4]f32
        scf.yield %a : [?,4]f32
      }
      return %r : [?,4]f32
    }"""
    x, w = torch.randn(5, 4), torch.randn(4, 4)
    model = handwritten.write(tmp_path, text, {"w": w}).under({"name": "w", "storage": "fp8_e4m3"})
    (actual,) = model.run(positional(x), "--ranks", 2)
    for _ in range(3):
        x = torch.tanh(x @ through_e4m3(w).T)
    torch.testing.assert_close(actual, x)


def test_a_loop_may_reshape_but_not_grow(tmp_path):
    text = """
    func.func @f(%x: [?,?]f32, %like: [?,?]f32) -> [?,?]f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %rows = tensor.dim %like, %c0 : [?,?]f32
      %columns = tensor.dim %like, %c1 : [?,?]f32
      %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x) -> [?,?]f32 {
        %flat = tensor.collapse_shape %h [[0, 1]] : [?,?]f32 into [?]f32
        %twice = arith.addf %flat, %flat : [?]f32
        %next = tensor.expand_shape %twice [[0, 1]] output_shape [%rows, %columns]
            : [?]f32 into [?,?]f32
        scf.yield %next : [?,?]f32
      }
      return %r : [?,?]f32
    }"""
    model, x = handwritten.write(tmp_path, text).compile(), torch.randn(2, 3)
    assert same_bits(model.run(positional(x, x))[0], 8 * x)
    assert "same size differ" in model.fail(positional(x, x.T))


def test_math_reaches_into_a_loop_that_shares_a_destination(tmp_path):
    text = """
    func.func @f(%x: [64]bf16) -> [64]bf16 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %a = arith.negf %x : [64]bf16
      %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %a) -> [64]bf16 {
        %square = arith.mulf %h, %h : [64]bf16
        %next = arith.addf %square, %h : [64]bf16
        scf.yield %next : [64]bf16
      } {diecast.scope = "loop"}
      return %r : [64]bf16
    }"""
    model, x = handwritten.write(tmp_path, text), torch.randn(64).bfloat16()
    narrow = wide = -x
    for _ in range(2):
        narrow = narrow * narrow + narrow
        wide = (wide.float() * wide.float() + wide.float()).bfloat16()
    assert same_bits(model.run(positional(x))[0], narrow)
    assert same_bits(model.under({"module": "loop", "math": "fp32"}).run(positional(x))[0], wide)


def test_an_op_that_writes_part_of_its_destination_keeps_the_rest(tmp_path):
    text = """
    func.func @f(%x: [2]f32) -> [2,2]f32 {
      %ones = arith.constant dense<1.0> : [2,2]f32
      %r = linalg.generic {iterator_types = ["parallel"],
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i, i)>]}
          ins(%x : [2]f32) outs(%ones : [2,2]f32) {
      ^bb0(%in: f32, %out: f32):
        linalg.yield %in : f32
      } -> [2,2]f32
      return %r : [2,2]f32
    }"""
    (actual,) = handwritten.write(tmp_path, text).run(positional(torch.tensor([5.0, 7.0])))
    assert actual.tolist() == [[5, 1], [1, 7]]


def test_a_lookup_keeps_the_models_own_assertion(tmp_path):
    text = """
    func.func @f(%ids: [1]i64, %w: [4,2]f32 {diecast.param = "w"}) -> [1,2]f32 {
      %e = tensor.empty() : [1,2]f32
      %three = arith.constant 3 : i64
      %r = linalg.generic {iterator_types = ["parallel", "parallel"],
          indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>]}
          ins(%ids : [1]i64) outs(%e : [1,2]f32) {
      ^bb0(%id: i64, %out: f32):
        %real = arith.cmpi slt, %id, %three : i64
        cf.assert %real, "a padding row"
        %row = arith.index_cast %id : i64 to index
        %column = linalg.index 1 : index
        %v = tensor.extract %w[%row, %column] : [4,2]f32
        linalg.yield %v : f32
      } -> [1,2]f32
      return %r : [1,2]f32
    }"""
    model = handwritten.write(tmp_path, text, {"w": torch.ones(4, 2)})
    assert "a padding row" in model.fail(positional(torch.tensor([3])))


def test_a_branch_on_the_data(tmp_path):
    text = """
    func.func @f(%x: [3]f32, %c: []i1) -> [3]f32 {
      %negate = tensor.extract %c[] : []i1
      %r = scf.if %negate -> [3]f32 {
        %n = arith.negf %x : [3]f32
        scf.yield %n : [3]f32
      } else {
        scf.yield %x : [3]f32
      }
      return %r : [3]f32
    }"""
    model, x = handwritten.write(tmp_path, text).compile(), torch.randn(3)
    assert same_bits(model.run(positional(x, torch.tensor(True)))[0], -x)
    assert same_bits(model.run(positional(x, torch.tensor(False)))[0], x)


def test_data_movement(tmp_path):
    text = """
    func.func @f(%x: [?,4]f32, %v: [2]f32)
        -> ([?,7]f32, [?,4]f32, [?]f32, [2]f32, [2,2]i64, [?,4]f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %rows = tensor.dim %x, %c0 : [?,4]f32
      %first = tensor.extract %v[%c0] : [2]f32
      %padded = tensor.pad %x low[1, 2] high[0, 1] {
      ^bb0(%i: index, %j: index):
        tensor.yield %first : f32
      } : [?,4]f32 to [?,7]f32
      %inserted = tensor.insert_slice %v into %x[1, 1] [1, 2] [1, 2] : [2]f32 into [?,4]f32
      %column = tensor.extract_slice %x[0, 3] [%rows, 1] [1, 1] : [?,4]f32 to [?]f32
      %twice = arith.addf %first, %first : f32
      %pair = tensor.from_elements %twice, %first : [2]f32
      %table = arith.constant dense<[[1, 2], [3, 4]]> : [2,2]i64
      return %padded, %inserted, %column, %pair, %table, %x
          : [?,7]f32, [?,4]f32, [?]f32, [2]f32, [2,2]i64, [?,4]f32
    }"""
    x, v = torch.randn(3, 4), torch.randn(2)
    inserted = x.clone()
    inserted[1, 1::2] = v
    expected = [
        torch.nn.functional.pad(x, (2, 1, 1, 0), value=v[0].item()),
        inserted,
        x[:, 3].contiguous(),
        torch.stack([2 * v[0], v[0]]),
        torch.tensor([[1, 2], [3, 4]]),
        x,
    ]
    actual = handwritten.write(tmp_path, text).run(positional(x, v))
    assert all(same_bits(a, e) for a, e in zip(actual, expected, strict=True))


def test_bf16_constants_and_running_maxima(tmp_path):
    text = """
    func.func @f(%x: [2,?]bf16) -> [2]bf16 {
      %c = arith.constant dense<[0.5, -100.0]> : [2]bf16
      %m = linalg.reduce { arith.maximumf } ins(%x : [2,?]bf16) outs(%c : [2]bf16) dimensions = [1]
      return %m : [2]bf16
    }"""
    x = -torch.rand(2, 37).bfloat16()
    (actual,) = handwritten.write(tmp_path, text).run(positional(x))
    assert actual.tolist() == [0.5, x[1].max().item()]


def test_sums_have_the_same_bits_on_any_number_of_threads(tmp_path):
    text = """
    func.func @f(%x: [?,?]f32, %r: [?]f32, %c: [?]f32) -> ([?]f32, [?]f32) {
      %a = linalg.reduce { arith.addf } ins(%x : [?,?]f32) outs(%r : [?]f32) dimensions = [1]
      %b = linalg.reduce { arith.addf } ins(%x : [?,?]f32) outs(%c : [?]f32) dimensions = [0]
      return %a, %b : [?]f32, [?]f32
    }"""
    model = handwritten.write(tmp_path, text).compile()
    x, r, c = torch.randn(101, 9001), torch.randn(101), torch.randn(9001)
    alone = model.run(positional(x, r, c), "--threads", 1)
    torch.testing.assert_close(alone, [x.sum(1) + r, x.sum(0) + c], atol=1e-3, rtol=1e-5)
    for threads in (2, 7):
        assert all(map(same_bits, model.run(positional(x, r, c), "--threads", threads), alone))


GUARDED = """
func.func @f(%x: [?]f32, %y: [?]f32, %i: [2]i64, %d: [2]i64) -> ([?]f32, [2]f32, [3]f32) {
  %sum = arith.addf %x, %y {diecast.scope = "adder"} : [?]f32
  %q = arith.divsi %i, %d : [2]i64
  %e = tensor.empty() : [2]f32
  %picked = linalg.map ins(%q : [2]i64) outs(%e : [2]f32) (%id: i64, %out: f32) {
    %at = arith.index_cast %id : i64 to index
    %v = tensor.extract %x[%at] : [?]f32
    linalg.yield %v : f32
  }
  %head = tensor.extract_slice %x[0] [3] [1] : [?]f32 to [3]f32
  return %sum, %picked, %head : [?]f32, [2]f32, [3]f32
}"""


@pytest.mark.parametrize(
    ("lengths", "indices", "divisors", "words"),
    [
        ((4, 5), [0, 1], [1, 1], ["same size differ", "model.mlir:3:", "in adder"]),
        ((2, 2), [0, 1], [1, 1], ["a slice does not fit", "model.mlir:11:"]),
        ((4, 4), [0, 4], [1, 1], ["an index is out of range", "model.mlir:6:"]),
        ((4, 4), [-1, 0], [1, 1], ["an index is out of range"]),
        ((4, 4), [0, 1], [1, 0], ["divided by zero"]),
        ((4, 4), [0, -(2**63)], [1, -1], ["division overflows"]),
    ],
)
def test_bad_sizes_and_indices_are_errors(tmp_path, lengths, indices, divisors, words):
    inputs = positional(*map(torch.ones, lengths), torch.tensor(indices), torch.tensor(divisors))
    message = handwritten.write(tmp_path, GUARDED).fail(inputs)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("op", "failure"),
    [
        ("tensor.concat dim(0) %x, %x : ([?]f32, [?]f32) -> [9]f32", "same size differ"),
        (
            """tensor.pad %x low[1] high[1] { ^bb0(%i: index): tensor.yield %zero : f32 }
               : [?]f32 to [9]f32""",
            "same size differ",
        ),
        (
            """linalg.generic {iterator_types = ["parallel"],
                 indexing_maps = [affine_map<(i) -> (i mod 8)>, affine_map<(i) -> (i)>]}
                 ins(%x : [?]f32) outs(%z : [9]f32) {
               ^bb0(%in: f32, %out: f32): linalg.yield %in : f32 } -> [9]f32""",
            "too small",
        ),
        ("tensor.insert_slice %x into %z[0] [%n] [0] : [?]f32 into [9]f32", "stride of 0"),
        (
            """tensor.generate { ^bb0(%i: index):
                 %q = affine.apply affine_map<()[s] -> (2 floordiv s)>()[%i]
                 %e = tensor.extract %x[%q] : [?]f32
                 tensor.yield %e : f32 } : [9]f32""",
            "divided by zero",
        ),
        (
            """tensor.generate { ^bb0(%i: index):
                 %d = tensor.dim %x, %n : [?]f32
                 %e = tensor.extract %x[%d] : [?]f32
                 tensor.yield %e : f32 } : [9]f32""",
            "no such axis",
        ),
    ],
)
def test_what_a_type_or_a_map_claims_is_checked(tmp_path, op, failure):
    text = f"""
    func.func @f(%x: [?]f32) -> [9]f32 {{
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : [?]f32
      %zero = arith.constant 0.0 : f32
      %z = arith.constant dense<0.0> : [9]f32
      %r = {op}
      return %r : [9]f32
    }}"""
    assert failure in handwritten.write(tmp_path, text).fail(positional(torch.ones(4)))


def test_no_rows_give_no_rows(small):
    model, _ = small("llama")
    (logits,) = model.run({"input_ids": torch.zeros(0, 3, dtype=torch.int64)})
    assert logits.shape[:2] == (0, 3)

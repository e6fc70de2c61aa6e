"""What is not a matrix product gives PyTorch's results on a simulated GPU, or a clear error."""

import pytest
import torch

import handwritten
from driver import Model
from gpu import simulate
from handwritten import positional
from models import Function, fp8_rule
from reference import same_bits

DTYPES = {
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "f64": torch.float64,
    "i1": torch.bool,
    "i8": torch.int8,
    "i32": torch.int32,
    "i64": torch.int64,
}


def for_gpu(model, target="sm_80"):
    return model.compile("--target", target)


def written(folder, text):
    return for_gpu(handwritten.write(folder, text))


def exported(folder, function, x, dynamic=(), target="sm_80"):
    axes = {"x": {axis: f"axis{axis}" for axis in dynamic}} if dynamic else None
    module = Function(lambda _, x: function(x))
    return for_gpu(Model.export(module, {"x": x}, folder / "out", axes), target)


def run(model, *tensors):
    return model.run(positional(*tensors), "--simulate")


def fail(model, *tensors):
    return model.fail(positional(*tensors), "--simulate")


def assert_same(actual, expected):
    """Bit for bit, but for the payload of a NaN."""
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert torch.equal(got.isnan(), wanted.isnan()), position
        got, wanted = (t.masked_fill(t.isnan(), 0).flatten() for t in (got, wanted))
        assert same_bits(got, wanted), position


def test_indexing_covers_any_shape(tmp_path):
    def function(x):
        halves = torch.cat([-x[..., 6:], x[..., :6]], -1)
        return x + x, x * x[:, :, :1], halves.transpose(0, 1) + 1, x[..., 1::3].permute(2, 0, 1) * 2

    model = exported(tmp_path, function, torch.randn(3, 5, 12), dynamic=(0, 1))
    for shape in [(1, 1, 12), (7, 53, 12), (0, 3, 12)]:
        x = torch.randn(shape)
        assert_same(model.run({"x": x}, "--simulate"), function(x))


def test_more_elements_than_threads(tmp_path):
    text = """
    func.func @f(%x: [?]i8) -> [?]i8 {
      %y = arith.addi %x, %x : [?]i8
      return %y : [?]i8
    }"""
    x = torch.randint(-60, 60, (4096 * 256 + 300,), dtype=torch.int8)
    assert_same(run(written(tmp_path, text), x), [x + x])


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_each_op_rounds_once_and_keeps_subnormals(tmp_path, target):
    def function(x):
        results = [x[0].bfloat16(), x[0].half()]
        for a, b, c in (x, x.bfloat16(), x.half()):
            results += [a * b + c, a / b, a.abs().sqrt()]
        return results

    x = torch.randn(3, 2048) * 2.0 ** torch.randint(-150, 128, (2048,))
    x[:, :1024] = torch.randn(3, 1024) * 2.0 ** torch.randint(-26, 17, (1024,))
    x[0, :4] = torch.tensor([torch.nan, torch.inf, -0.0, 1 + 2**-8])
    model = exported(tmp_path, function, x, target=target)
    expected = function(x)
    # PyTorch's own fp32 root is not correctly rounded.
    expected[4] = x[0].abs().double().sqrt().float()
    assert_same(model.run({"x": x}, "--simulate"), expected)


def test_fp64_narrows_in_one_rounding(tmp_path):
    text = """
    func.func @f(%x: [2]f64) -> ([2]bf16, [2]f16) {
      %b = arith.truncf %x : [2]f64 to [2]bf16
      %h = arith.truncf %x : [2]f64 to [2]f16
      return %b, %h : [2]bf16, [2]f16
    }"""
    x = torch.tensor([1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40], dtype=torch.float64)
    as_bf16, as_f16 = run(written(tmp_path, text), x)
    assert (as_bf16.tolist(), as_f16.tolist()) == ([1 + 2**-7, 1], [1 + 2**-8, 1 + 2**-10])


MATH = """acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor
    log log10 log1p log2 rsqrt sin sinh sqrt tan tanh trunc"""


@pytest.mark.parametrize(("name", "tolerance"), [("f32", 1e-6), ("f64", 1e-14)])
def test_math_functions(tmp_path, name, tolerance):
    kind, names = f"[64]{name}", MATH.split()
    kinds = ", ".join([kind] * len(names))
    ops = "\n".join(f"%{op} = math.{op} %x : {kind}" for op in names)
    results = ", ".join(f"%{op}" for op in names)
    text = f"func.func @f(%x: {kind}) -> ({kinds}) {{ {ops} return {results} : {kinds} }}"
    x = (torch.randn(64, dtype=torch.float64) * 10.0 ** torch.randint(-6, 2, (64,))).to(
        DTYPES[name]
    )
    # Sines reduce an argument this large by a table.
    x[0] = 3e20
    for op, actual in zip(names, run(written(tmp_path, text), x), strict=True):
        expected = getattr(torch, op)(x.double()).to(x.dtype)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=1e-37, equal_nan=True)


def small_integers(shape):
    return torch.randint(-9, 10, shape)


def signs(shape):
    return torch.randint(2, shape) * 2 - 1


def wide_integers(shape):
    return torch.randint(-(2**40), 2**40, shape)


def rare(shape):
    return torch.rand(shape) < 1 / max(shape[-1], 1)


# Each has values whose result does not depend on the order.
REDUCTIONS = [
    ("addf", "f32", small_integers, torch.sum),
    ("addf", "f64", wide_integers, torch.sum),
    ("mulf", "f32", signs, torch.prod),
    ("maximumf", "bf16", lambda shape: -torch.rand(shape), torch.amax),
    ("minnumf", "f16", torch.rand, torch.amin),
    ("addi", "i64", wide_integers, torch.sum),
    ("muli", "i32", signs, torch.prod),
    ("maxsi", "i8", lambda shape: -torch.randint(1, 128, shape), torch.amax),
    ("minsi", "i64", lambda shape: wide_integers(shape).abs(), torch.amin),
    ("ori", "i1", rare, torch.any),
    ("andi", "i1", lambda shape: ~rare(shape), torch.all),
]


def test_a_warp_or_a_block_shares_each_kind_of_reduction(tmp_path):
    """As one op with many results, each of which starts from its destination."""

    def listed(form):
        return ", ".join(form.format(i=i, t=t) for i, (_, t, *_) in enumerate(REDUCTIONS))

    body = "\n".join(
        f"%n{i} = arith.{op} %a{i}, %e{i} : {t}" for i, (op, t, *_) in enumerate(REDUCTIONS)
    )
    results = ", ".join(f"%r#{i}" for i in range(len(REDUCTIONS)))
    text = f"""
    func.func @f({listed("%x{i}: [?,?]{t}")}, {listed("%s{i}: [?]{t}")}) -> ({listed("[?]{t}")}) {{
      %r:{len(REDUCTIONS)} = linalg.reduce ins({listed("%x{i}")} : {listed("[?,?]{t}")})
          outs({listed("%s{i}")} : {listed("[?]{t}")}) dimensions = [1]
          ({listed("%e{i}: {t}")}, {listed("%a{i}: {t}")}) {{
        {body}
        linalg.yield {listed("%n{i}")} : {listed("{t}")}
      }}
      return {results} : {listed("[?]{t}")}
    }}"""
    model = written(tmp_path, text)
    assert "shfl.sync" in (model.artifact / "kernels.ptx").read_text()
    for rows, length in [(3, 0), (1, 1), (19, 45), (3, 777), (0, 5)]:
        whole = [make((rows, 1 + length)).to(DTYPES[t]) for _, t, make, _ in REDUCTIONS]
        expected = [r[3](x, 1).to(x.dtype) for r, x in zip(REDUCTIONS, whole, strict=True)]
        assert_same(run(model, *(x[:, 1:] for x in whole), *(x[:, 0] for x in whole)), expected)


def test_reductions_over_any_axes(tmp_path):
    def function(x):
        return x.sum(0), x.sum(1), x.sum(2), x.sum((0, 2)), x.sum(), x.argmax(), x.argmin(2)

    x = small_integers((2, 33, 128)).float()
    model = exported(tmp_path, function, x, dynamic=(0,))
    assert_same(model.run({"x": x}, "--simulate"), function(x))


def test_sums_have_the_same_bits_in_any_schedule(tmp_path):
    x = torch.randn(5, 4096)
    model = exported(tmp_path, lambda x: x.sum(1), x)
    (first,), counters = simulate(model, {"x": x})
    torch.testing.assert_close(first, x.double().sum(1).float(), rtol=1e-6, atol=3e-5)
    assert counters["bank_conflicts"] == 0
    for seed in ("1", "2"):
        assert_same(simulate(model, {"x": x}, env={"DIECAST_SIM_SEED": seed})[0], [first])


def test_a_reduction_whose_order_matters_keeps_it(tmp_path):
    text = """
    func.func @f(%x: [2,300]bf16, %s: [2]bf16) -> ([2]bf16, [2]bf16) {
      %a = linalg.reduce { arith.addf } ins(%x : [2,300]bf16) outs(%s : [2]bf16) dimensions = [1]
      %b = linalg.reduce ins(%x : [2,300]bf16) outs(%s : [2]bf16) dimensions = [1]
          (%e: bf16, %sum: bf16) {
        %less = arith.subf %e, %sum : bf16
        %next = arith.maximumf %less, %sum : bf16
        linalg.yield %next : bf16
      }
      return %a, %b : [2]bf16, [2]bf16
    }"""
    x, start = torch.rand(2, 300).bfloat16(), torch.zeros(2).bfloat16()
    total = peak = start
    for column in x.T:
        total, peak = total + column, torch.maximum(column - peak, peak)
    assert_same(run(written(tmp_path, text), x, start), [total, peak])


def test_constants_of_every_dtype(tmp_path):
    values = {"f": "1.0, 0.0, 3.0", "b": "1.0, 0.0, 3.0", "i": "1, 0, 1"}
    kinds = ", ".join(f"[3]{t}" for t in DTYPES)
    ops = "\n".join(f"%{t} = arith.constant dense<[{values[t[0]]}]> : [3]{t}" for t in DTYPES)
    results = ", ".join(f"%{t}" for t in DTYPES)
    text = f"func.func @f() -> ({kinds}) {{ {ops} return {results} : {kinds} }}"
    expected = [
        torch.tensor([1, 0, 3 if t.is_floating_point else 1]).to(t) for t in DTYPES.values()
    ]
    assert_same(run(written(tmp_path, text)), expected)


def test_a_failure_in_a_shared_sum_leaves_no_thread_waiting(tmp_path):
    text = """
    func.func @f(%x: [?]f32, %i: [2,?]i64, %d: [2]i64) -> ([2]f32, [2]i64) {
      %z = arith.constant dense<0.0> : [2]f32
      %sums = linalg.reduce ins(%i : [2,?]i64) outs(%z : [2]f32) dimensions = [1]
          (%id: i64, %sum: f32) {
        %at = arith.index_cast %id : i64 to index
        %v = tensor.extract %x[%at] : [?]f32
        %next = arith.addf %sum, %v : f32
        linalg.yield %next : f32
      }
      %whole = arith.fptosi %sums : [2]f32 to [2]i64
      %q = arith.divsi %whole, %d : [2]i64
      return %sums, %q : [2]f32, [2]i64
    }"""
    model, x, ones = written(tmp_path, text), small_integers((50,)).float(), torch.ones(2).long()
    for length in (40, 600):
        ids = torch.randint(50, (2, length))
        assert_same(run(model, x, ids, ones), [x[ids].sum(1), x[ids].sum(1).long()])
        assert "divided by zero" in fail(model, x, ids, 0 * ones)
        ids[1, 33] = 2**32 + 1
        message = fail(model, x, ids, 0 * ones)
        assert "an index is out of range" in message
        assert "model.mlir:4:" in message


def test_a_failed_step_keeps_later_ones_from_what_it_guards(tmp_path):
    text = """
    func.func @f(%x: [8]f32, %at: []i64) -> ([4]f32, [2]f32) {
      %id = tensor.extract %at[] : []i64
      %start = arith.index_cast %id : i64 to index
      %window = tensor.extract_slice %x[%start] [4] [1] : [8]f32 to [4]f32
      %first = tensor.extract %x[%start] : [8]f32
      %pair = tensor.from_elements %first, %first : [2]f32
      return %window, %pair : [4]f32, [2]f32
    }"""
    model, x = written(tmp_path, text), torch.randn(8)
    assert_same(run(model, x, torch.tensor(3)), [x[3:7], x[[3, 3]]])
    assert "a slice does not fit" in fail(model, x, torch.tensor(10**9))


@pytest.mark.parametrize("extent", ["3", "100", "?"])
def test_a_loop_swaps_its_temporaries(tmp_path, extent):
    text = """
    func.func @f(%x: [N]f32, %y: [N]f32) -> ([N]f32, [N]f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c5 = arith.constant 5 : index
      %r:2 = scf.for %i = %c0 to %c5 step %c1 iter_args(%a = %x, %b = %y) -> ([N]f32, [N]f32) {
        %sum = arith.addf %a, %b : [N]f32
        %next = arith.mulf %sum, %a : [N]f32
        scf.yield %next, %a : [N]f32, [N]f32
      }
      return %r#0, %r#1 : [N]f32, [N]f32
    }""".replace("N", extent)
    a, b = torch.rand(2, int(extent.replace("?", "37")))
    actual = run(written(tmp_path, text), a, b)
    for _ in range(5):
        a, b = (a + b) * a, a
    assert_same(actual, [a, b])


PREFIXES = """
func.func @f(%x: [?]f32, %k: []i64) -> [?]f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : [?]f32
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> [?]f32 {
    %given = tensor.extract %k[] : []i64
    %data = arith.index_cast %given : i64 to index
    %head = tensor.extract_slice %h[0] [LENGTH] [1] : [?]f32 to [?]f32
    %twice = arith.addf %head, %head : [?]f32
    %next = tensor.insert_slice %twice into %h[1] [LENGTH] [1] : [?]f32 into [?]f32
    scf.yield %next : [?]f32
  }
  return %r : [?]f32
}"""


def test_a_temporary_may_grow_with_its_loop(tmp_path):
    x = torch.randn(9)
    actual = run(written(tmp_path, PREFIXES.replace("LENGTH", "%i")), x, torch.tensor(0))
    for i in range(9):
        x[1 : i + 1] = 2 * x[:i]
    assert_same(actual, [x])


def test_a_temporary_may_be_a_slice_of_any_length(tmp_path):
    model, x = written(tmp_path, PREFIXES.replace("LENGTH", "%data")), torch.randn(9)
    actual = run(model, x, torch.tensor(4))
    assert "a slice does not fit" in fail(model, x, torch.tensor(9))
    for _ in range(9):
        x[1:5] = 2 * x[:4]
    assert_same(actual, [x])


def test_nested_loops_branches_and_generators(tmp_path):
    text = """
    func.func @f(%x: [?]f32) -> ([?]f32, [?]f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c0 : [?]f32
      %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> [?]f32 {
        %inner = scf.for %j = %c0 to %c2 step %c1 iter_args(%g = %h) -> [?]f32 {
          %same = arith.cmpi eq, %i, %j : index
          %next = scf.if %same -> [?]f32 {
            %sum = arith.addf %g, %h : [?]f32
            scf.yield %sum : [?]f32
          } else {
            %product = arith.mulf %g, %x : [?]f32
            scf.yield %product : [?]f32
          }
          scf.yield %next : [?]f32
        }
        %both = tensor.concat dim(0) %inner, %h : ([?]f32, [?]f32) -> [?]f32
        %even = tensor.extract_slice %both[0] [%n] [2] : [?]f32 to [?]f32
        scf.yield %even : [?]f32
      }
      %copy = tensor.generate %n { ^bb0(%i: index):
        %v = tensor.extract %x[%i] : [?]f32
        tensor.yield %v : f32
      } : [?]f32
      return %r, %copy : [?]f32, [?]f32
    }"""
    model, x = written(tmp_path, text), torch.randn(7)
    first = torch.cat([(x + x) * x, x])[::2]
    assert_same(run(model, x), [torch.cat([first * x + first, first])[::2], x])
    # The generator is a loop nest.
    assert ".reqntid 256" in (model.artifact / "kernels.ptx").read_text()


def test_an_op_may_read_the_buffer_that_it_writes(tmp_path):
    text = """
    func.func @f(%x: [300]f32) -> [300]f32 {
      %r = scf.execute_region -> [300]f32 {
        %first = arith.constant 0 : index
        %value = tensor.extract %x[%first] : [300]f32
        %e = tensor.empty() : [300]f32
        %filled = linalg.fill ins(%value : f32) outs(%e : [300]f32) -> [300]f32
        %back = tensor.extract %filled[%first] : [300]f32
        %sum = linalg.generic {iterator_types = ["parallel"],
            indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]}
            ins(%x : [300]f32) outs(%filled : [300]f32) {
        ^bb0(%in: f32, %out: f32):
          %part = arith.addf %in, %out : f32
          %whole = arith.addf %part, %back : f32
          linalg.yield %whole : f32
        } -> [300]f32
        scf.yield %sum : [300]f32
      }
      return %r : [300]f32
    }"""
    x = torch.randn(300)
    assert_same(run(written(tmp_path, text), x), [x + x[0] + x[0]])


def test_explain_predicts_the_bytes_that_cross_the_links(tmp_path):
    layers = torch.nn.Sequential(torch.nn.Embedding(400, 64), torch.nn.Linear(64, 32))
    module = Function(lambda m, x: m.layers(x), layers=layers)
    example = {"x": torch.zeros(3, dtype=torch.int64)}
    model = Model.export(module, example, tmp_path / "out", {"x": {0: "rows"}})
    model = model.under(fp8_rule("bf16"))
    gathers = model.explain("--target", "sm_80", "--ranks", 2)["gathers"]
    limits = sorted(each["staged_above_rows"] for each in gathers if "staged_above_rows" in each)
    assert limits == [128, 420]
    artifact = for_gpu(model)
    for rows in (128, 129, 421):
        predicted = sum(
            each["staged_link_bytes"]
            if rows > each.get("staged_above_rows", rows)
            else each["link_bytes"] + rows * each["link_bytes_per_row"]
            for each in gathers
        )
        _, counters = simulate(artifact, {"x": torch.randint(400, (rows,))}, "--ranks", 2)
        mean = sum(link["bytes"] for link in counters["links"]) / 2
        assert mean == pytest.approx(predicted, rel=0.05)

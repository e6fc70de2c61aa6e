"""Weights come from memory, on the host or the simulated GPU, and change in a live module."""

import gc
import json
import resource
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch
import transformers

import diecast
from diecast import _compiler, _session
from diecast.exporter import cache
from driver import BUILD, MPIRUN, ROOT, command, script_environment
from models import Function, randomized, small_llama, tokens
from reference import relative_error
from simulated_tensors import SimulatedCuda

GPU = {"target": "sm_80", "simulate": True}
IDS = torch.tensor([3, 0, 39, 17])
FP8 = {"version": 1, "rules": [{"module": "up", "kind": "weight", "storage": "fp8_e4m3:tensor"}]}


class Net(torch.nn.Module):
    """It has a tie, a norm, every kind of buffer, and a parameter that it never reads."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = torch.nn.Embedding(40, 32)
        self.norm = torch.nn.LayerNorm(32)
        self.up = torch.nn.Linear(32, 32)
        self.head = torch.nn.Linear(32, 40, bias=False)
        self.head.weight = self.embed.weight
        self.spare = torch.nn.Parameter(torch.randn(2), requires_grad=False)
        self.register_buffer("gain", torch.rand(()) + 1)
        self.register_buffer("order", torch.randperm(40))
        self.register_buffer("unsaved", torch.arange(40.0), persistent=False)
        with torch.no_grad():
            self.norm.weight.uniform_(0.5, 2)

    def forward(self, ids):
        y = self.head(self.up(self.norm(self.embed(self.order[ids])))) * self.gain + self.unsaved
        return y.square().mean(), y


def logits(module):
    return module(IDS)[1]


@pytest.fixture(scope="module")
def compiled():
    return diecast.compile(Net(0), IDS, policy=FP8)


@pytest.fixture
def fast(compiled):
    compiled.load_state_dict(Net(0).state_dict())
    return compiled


def test_compiling_writes_no_weights_and_keeps_none(monkeypatch):
    files, run_compiler = [], _compiler.run_compiler

    def list_files(folder, arguments):
        files.extend(path.name for path in folder.rglob("*"))
        return run_compiler(folder, arguments)

    monkeypatch.setattr(_compiler, "run_compiler", list_files)
    model = Net(1)
    fast, expected = diecast.compile(model, IDS), logits(model)
    assert sorted(files) == ["model.mlir", "policy.yaml"]
    weight = weakref.ref(model.up.weight.untyped_storage())
    del model
    gc.collect()
    assert weight() is None
    torch.testing.assert_close(logits(fast), expected)


def test_new_weights_give_the_bits_of_a_fresh_module(fast):
    model = Net(1)
    state = model.state_dict()
    state["up.weight"] = state["up.weight"].T.contiguous().T
    state["norm.weight"] = state["norm.weight"].double()
    assert fast.load_state_dict(state) == ([], [])
    assert torch.equal(logits(fast), logits(diecast.compile(model, IDS, policy=FP8)))
    assert relative_error(logits(fast), logits(model)) < 0.05


@pytest.mark.parametrize(
    "keys",
    [[], ["norm.weight", "gain"], ["head.weight"], ["embed.weight", "head.weight"], ["order"]],
)
def test_keys_count_as_in_pytorch(fast, keys):
    model, new = Net(0), Net(1).state_dict()
    new["head.weight"] = -new["head.weight"]
    state = {key: new[key] for key in reversed(keys)} | {"unsaved": torch.ones(40), "up.other": 1}
    before = logits(fast)
    with pytest.raises(RuntimeError, match=r'(?s)Missing key.*"spare".*Unexpected key.*"unsaved"'):
        fast.load_state_dict(state)
    assert torch.equal(logits(fast), before)

    expected = model.load_state_dict(state, strict=False)
    assert fast.load_state_dict(state, strict=False) == expected
    found = logits(fast)
    assert relative_error(found, logits(model)) < 0.05
    fast.load_state_dict(model.state_dict())
    assert torch.equal(logits(fast), found)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("up.bias", torch.ones(31), "size mismatch for up.bias"),
        ("spare", torch.ones(3), "size mismatch for spare"),
        ("up.bias", [1.0] * 32, "expected a tensor for up.bias"),
        ("up.bias", torch.ones(32, device="meta"), "meta device"),
        ("order", torch.ones(40), "'order' is fp32, but the model expects int64"),
        ("up.weight", torch.full((32, 32), torch.inf), "has 1024 infinite values"),
    ],
)
def test_bad_input_changes_nothing(fast, key, value, message):
    before = logits(fast)
    with pytest.raises(diecast.RunError, match=message):
        fast.load_state_dict(Net(1).state_dict() | {key: value})
    assert torch.equal(logits(fast), before)


def test_rounding_to_the_dtype_of_the_model_hides_no_overflow():
    fast = diecast.compile(torch.nn.Linear(4, 4).half(), torch.ones(4).half())
    with pytest.raises(diecast.RunError, match="clipped 1 value of 4"):
        fast.load_state_dict({"bias": torch.tensor([1, 2, 3, 1e6])}, strict=False)


def test_codes_keep_their_scale_and_losses_are_warned_of(fast):
    model = Net(0)
    codes = (model.up.weight * 1024).to(torch.float8_e4m3fn)
    model.up.weight.copy_(codes.float() / 256)
    state = {"up.weight": codes, "up.weight_scale": torch.tensor(1 / 256)}
    assert fast.load_state_dict(state, strict=False).unexpected_keys == []
    assert relative_error(logits(fast), logits(model)) < 1e-5
    model.up.weight[0, 0] = 1e9
    with pytest.warns(diecast.DiecastWarning, match=r"'up.weight'.*\[underflow\]"):
        fast.load_state_dict(model.state_dict())


class Entangled(torch.nn.Module):
    """Loading any weight but the biases, or the halves of `flat`, would change another tensor."""

    def __init__(self):
        super().__init__()
        self.viewed, self.aliased, self.first, self.second = (torch.nn.Linear(4, 4) for _ in "1234")
        self.rows, self.aliases = self.viewed.weight.detach()[:2], [self.aliased.weight.detach()]
        self.second.weight = torch.nn.Parameter(self.first.weight.data.T)
        self.hooked = torch.nn.Linear(4, 4, bias=False)
        self.hooked.register_load_state_dict_post_hook(lambda *_: None)
        flat = torch.randn(4, 2)
        self.even, self.odd = torch.nn.Parameter(flat[:, 0]), torch.nn.Parameter(flat[:, 1])

    def forward(self, x):
        y = self.hooked(self.second(self.first(self.aliased(self.viewed(x)))))
        return y * self.even + self.odd + self.rows.sum() + self.aliases[0].sum()


def test_a_weight_that_others_depend_on_is_not_replaced_alone():
    model, x = Entangled(), torch.randn(4)
    fast = diecast.compile(model, x)
    for key, value in model.state_dict().items():
        new = {key: torch.randn(value.shape)}
        if key.endswith("weight"):
            with pytest.raises(diecast.RunError, match=f"{key} cannot be replaced alone"):
                fast.load_state_dict(new, strict=False)
        else:
            fast.load_state_dict(new, strict=False)
            model.load_state_dict(new, strict=False)
        assert relative_error(fast(x), model(x)) < 1e-5


def test_a_call_that_ran_out_of_memory_leaves_no_stale_weights():
    def forward(self, x, state):
        state[: x.shape[0]] = y = (x * self.gain).softmax(-1)
        return y + 1

    model, x = Function(forward, gain=torch.randn(16)), torch.randn(3, 16)
    axes = {"x": {0: "rows"}, "y": {0: "length"}}
    fast = diecast.compile(model, (x, torch.zeros(9, 16)), dynamic=axes, threads=1)
    expected, huge = fast(x, torch.zeros(9, 16)), torch.empty(1 << 24, 16)
    limits = resource.getrlimit(resource.RLIMIT_AS)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + huge.nbytes // 2, limits[1]))
    try:
        with pytest.raises(diecast.RunError, match="cannot allocate"):
            fast(torch.randn(1000, 16), huge)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
    assert torch.equal(fast(x, torch.zeros(9, 16)), expected)


def test_a_module_that_holds_a_compiled_one_loads_it(fast):
    holder = torch.nn.ModuleList([fast, torch.nn.Linear(2, 2)])
    original = torch.nn.ModuleList([Net(1), torch.nn.Linear(2, 2)])
    holder.load_state_dict(holder.state_dict())
    holder.load_state_dict(state := original.state_dict())
    assert relative_error(logits(fast), logits(original[0])) < 0.05
    assert torch.equal(holder[1].weight, original[1].weight)
    del state["0.gain"]
    assert holder.load_state_dict(state, strict=False) == (["0.gain"], [])


@pytest.fixture
def cuda(monkeypatch):
    """Every module takes the simulator for PyTorch's GPU, from its first weights on."""
    gc.collect()
    simulated, start = SimulatedCuda(80, monkeypatch), _session.Session.__init__

    def lend(session, *arguments, **options):
        start(session, *arguments, **options)
        session.device = simulated.device

    monkeypatch.setattr(_session.Session, "__init__", lend)
    yield simulated
    gc.collect()
    simulated.sim.library.diecastSimulatorReset(1, 80)


def crossed(fast):
    """The bytes that went to the GPU, and those that came back."""
    counters = fast.stats()["simulator"]
    return counters["host_to_device_bytes"], counters["device_to_host_bytes"]


def test_cuda_tensors_are_encoded_where_they_are(cuda):
    fast, states = diecast.compile(Net(0), IDS, policy=FP8, **GPU), []
    with cuda:
        ids, results = cuda.upload(IDS), []
        for seed in 1, 2:
            states.append(Net(seed).state_dict())
            # Neither the call before nor these copies have run yet, and they share no stream.
            cuda.stream = cuda.new_stream()
            fast.load_state_dict({key: cuda.upload(x) for key, x in states[-1].items()})
            # Six counts of losses come back for each of the six floating-point weights.
            assert crossed(fast) == (0, 6 * 6 * 8)
            results.append(fast(ids)[1])
        fast.synchronize()
        for state, result in zip(states, results, strict=True):
            fast.load_state_dict(state)
            assert crossed(fast)[0] > 32 * 32
            assert torch.equal(logits(fast), result.cpu())

        cuda.sim.use(0)
        with pytest.raises(diecast.RunError, match="is on GPU 0, but the model is on GPU 1"):
            fast.load_state_dict({"up.bias": cuda.empty((32,), torch.float32)}, strict=False)


def test_a_replaced_norm_or_bias_takes_effect(cuda):
    """They are stored in bf16, so a call keeps their decoded values for the next."""
    model, kinds = Net(0), ("other", "bias")
    policy = {"version": 1, "rules": [{"kind": k, "storage": "bf16"} for k in kinds]}
    with pytest.warns(diecast.DiecastWarning, match="narrows the norm"):
        fast = diecast.compile(model, IDS, policy=policy, **GPU)
    with cuda:
        for key, move in ("norm.weight", cuda.upload), ("up.bias", torch.clone):
            for _ in range(3):
                before = logits(fast)
            launches = fast.stats()["simulator"]["launches"]
            state = {key: torch.randn(32) * 4}
            model.load_state_dict(state, strict=False)
            fast.load_state_dict({key: move(state[key])}, strict=False)
            assert relative_error(before, logits(model)) > 0.1
            assert relative_error(logits(fast), logits(model)) < 0.01
            assert fast.stats()["simulator"]["launches"] > launches


def test_a_model_on_the_gpu_compiles_with_no_trip_through_the_host(cuda, monkeypatch):
    config, ids = small_llama(tied=True).config, tokens(1, 6)["input_ids"]
    config.num_hidden_layers = 1
    model = randomized(transformers.LlamaForCausalLM(config))
    # PyTorch cannot run the example on the simulator, to find the shapes of its cache.
    result = model(ids, use_cache=True)
    monkeypatch.setattr(cache, "run_example", lambda *_: result)
    policy = {"version": 1, "rules": [{"module": "*.mlp", "storage": "mxfp8"}]}
    with cuda:
        example = cuda.move(model), cuda.upload(ids), {"use_cache": True}
        fast = diecast.compile(*example, policy=policy, **GPU)
        # RoPE's frequencies are a buffer.
        assert crossed(fast) == (0, (len([*model.parameters()]) + 1) * 6 * 8)
        found = fast(ids, use_cache=True).logits
        fast.load_state_dict(model.state_dict())
        assert torch.equal(fast(ids, use_cache=True).logits, found)
    assert relative_error(found, model(ids).logits) < 0.05


def test_cuda_autocast_is_refused_for_cuda_tensors_alone(cuda, request):
    model, x = torch.nn.Linear(8, 8), torch.randn(2, 8)
    fast = cuda.lend(diecast.compile(model, x, **GPU))
    expected = fast(x)
    # Without a GPU, torch.autocast would switch itself off.
    torch.set_autocast_enabled("cuda", True)
    request.addfinalizer(lambda: torch.set_autocast_enabled("cuda", False))
    assert torch.equal(fast(x), expected)
    with cuda:
        with pytest.raises(diecast.RunError, match="CUDA's autocast"):
            fast(cuda.upload(x))
        with pytest.raises(diecast.ExportError, match="cannot be traced under torch"):
            diecast.compile(cuda.move(model), cuda.upload(x), **GPU)


def test_a_c_program_gives_and_replaces_its_own_weights(tmp_path):
    (policy := tmp_path / "policy").write_text(
        "{version: 1, rules: [{kind: weight, storage: mxfp8, compute: fp32}]}"
    )
    model, artifact = ROOT / "test/Inputs/linear.mlir", tmp_path / "artifact"
    command("compile", model, "--policy", policy, "--target=sm_80", "--ptx-only", "-o", artifact)
    program = BUILD / "test/unit/Embedding/OwnWeights"
    done = subprocess.run([program, artifact, tmp_path / "saved"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *lines, stats = done.stdout.split("\n", 4)
    x = torch.tensor([[1.0, 2, 3, 4], [-1, 0, 1, 0]])
    product = x @ ((torch.arange(24) % 8 - 7) / 64).view(6, 4).T
    for line, bias in zip(lines, [0, *[torch.arange(6) / 8] * 3], strict=True):
        found = torch.tensor([*map(float, line.split())]).view(2, 6)
        torch.testing.assert_close(found, torch.tanh(product + bias))
    counters = json.loads(stats)["simulator"]
    assert (counters["host_to_device_bytes"], counters["device_to_host_bytes"]) == (0, 2 * 6 * 8)


def train(file, **options):
    """Gives a module that trains another model's weights, frozen ones included."""

    def build(seed):
        model = Net(seed)
        model.up.requires_grad_(False)
        return model

    def step(module):
        module.zero_grad()
        with torch.enable_grad():
            return [module(IDS)[1], *(p.grad for p in module.parameters())]

    rule = {"module": "embed", "gather": "fp16", "compute": "fp32"}
    options |= {"policy": {"version": 1, "rules": [*FP8["rules"], rule]}, "train": True}
    with pytest.warns(diecast.DiecastWarning, match="narrow-gather"):
        fast = diecast.compile(build(1), IDS, **options)
    expected = step(fast)
    fast._diecast.session.save_weights(file)
    optimiser = torch.optim.SGD(fast.parameters(), lr=0.001)
    for restore in (
        lambda: fast.load_state_dict(build(1).state_dict()),
        lambda: fast._diecast.session.load_weights(file),
    ):
        fast.load_state_dict(build(0).state_dict())
        assert relative_error(step(fast)[0], logits(build(0))) < 0.05
        restore()
        torch.testing.assert_close(step(fast), expected, rtol=0, atol=0)

    # Only the last rank's rows overflow.
    bad = build(0).state_dict()
    bad["embed.weight"][-1] = 1e6
    with pytest.raises(diecast.RunError, match="clipped 32 values"):
        fast.load_state_dict(bad)
    torch.testing.assert_close(step(fast), expected, rtol=0, atol=0)

    # A step of the optimiser outlasts a change of other weights.
    optimiser.step()
    model = build(1)
    model.load_state_dict(fast.full_state_dict() | {"gain": torch.tensor(9.0)}, strict=False)
    fast.load_state_dict({"gain": torch.tensor(9.0)}, strict=False)
    assert relative_error(step(fast)[0], logits(model)) < 0.05
    return fast


def test_a_module_that_trains(tmp_path):
    train(tmp_path / "saved")


def change_as_a_rank(file):
    rank = train(file).stats()["rank"]
    cuda = SimulatedCuda(80, pytest.MonkeyPatch())
    cuda.sim.use(rank)
    cuda.device, cuda.stream = torch.device("cuda", rank), cuda.new_stream()
    fast = cuda.lend(train(file, **GPU))
    before = logits(fast)
    with pytest.raises(diecast.RunError, match="differ in their choice of weights"):
        fast.load_state_dict([{"up.bias": torch.ones(32)}, {"gain": torch.ones(())}][rank], False)
    with pytest.raises(diecast.RunError, match=r"differ in the values of 'up\.bias'"):
        fast.load_state_dict({"up.bias": torch.ones(32) * rank}, strict=False)
    assert torch.equal(logits(fast), before)

    # One rank's tensor is on its GPU, and then both are. The scale comes from the last row.
    weight = torch.randn(32, 32) * torch.arange(32.0)[:, None]
    fast.load_state_dict({"up.weight": weight}, strict=False)
    expected = logits(fast)
    for ranks in [0], [0, 1]:
        fast.load_state_dict({"up.weight": -weight}, strict=False)
        given = cuda.upload(weight) if rank in ranks else weight
        fast.load_state_dict({"up.weight": given}, strict=False)
        assert (crossed(fast)[0] == 0) == (len(ranks) == 2)
        assert torch.equal(logits(fast), expected)
    print(f"rank {rank} passed")


def test_under_mpirun(tmp_path):
    line = [*MPIRUN, "-n", "2", sys.executable, __file__, tmp_path / "saved"]
    done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2), done.stderr


if __name__ == "__main__":
    with torch.no_grad():
        change_as_a_rank(sys.argv[1])


def test_extra_state_cannot_change():
    class Scaled(torch.nn.Linear):
        gain = 1.0

        def forward(self, x):
            return super().forward(x) * self.gain

        def get_extra_state(self):
            return {"gain": torch.tensor(self.gain)}

    fast, new = diecast.compile(Scaled(4, 4), x := torch.ones(1, 4)), Scaled(4, 4)
    fast.load_state_dict(new.state_dict())
    torch.testing.assert_close(fast(x), new(x))
    new.gain = 2.0
    with pytest.raises(diecast.RunError, match="_extra_state differs"):
        fast.load_state_dict(new.state_dict())

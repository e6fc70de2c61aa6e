"""Training steps on the simulated sm_90a, with gradients reduced through the host and by NCCL."""

import copy

import pytest
import torch

import diecast
import quantized
import steps
from driver import MPIRUN
from models import Function, small_llama, tokens
from reference import relative_error

GATHERS = {"q_proj": "bf16", "k_proj": "fp8_e4m3:tensor", "v_proj": "fp8_e4m3:channel"}
GATHERS |= {"o_proj": "fp8_e4m3:block", "gate_proj": "mxfp8", "down_proj": "mxfp8"}


def simulate(model, batches, *options, launch=False, env=None):
    """With `launch`, each rank is a process."""
    launcher = [*MPIRUN, "-n", str(len(batches))] if launch else []
    return steps.run(model, batches, "--simulate", *options, launcher=launcher, env=env)


class Gathered(torch.autograd.Function):
    """A Linear whose weight went through a format. MXFP8 is made again, by columns, for dX."""

    @staticmethod
    def forward(context, x, weight, format):
        context.save_for_backward(x, quantized.rounded(weight, format, -1 - (format == "mxfp8")))
        return x @ quantized.rounded(weight, format).T

    @staticmethod
    def backward(context, dy):
        x, weight = context.saved_tensors
        return dy @ weight, dy.flatten(0, -2).T @ x.flatten(0, -2), None


def with_gathers(module):
    module = copy.deepcopy(module)
    for name, part in module.named_modules():
        if format := GATHERS.get(name.rpartition(".")[2]):
            part.forward = lambda x, p=part, f=format: Gathered.apply(x, p.weight, f)
    return module


def labelled(rank):
    ids = tokens(2, 6)["input_ids"][rank : rank + 1]
    return {"input_ids": ids.clone(), "labels": ids.clone()}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    torch.manual_seed(0)
    module = small_llama(tied=True)
    folder = tmp_path_factory.mktemp("llama") / "out"
    return steps.export(module, labelled(0), folder), with_gathers(module)


@pytest.mark.parametrize(("compute", "tolerance"), [("fp32", 1e-5), ("bf16", 3e-2)])
def test_a_step_of_the_small_llama(llama, compute, tolerance):
    model, module = llama
    rules = [{"name": f"*.{name}.weight", "gather": format} for name, format in GATHERS.items()]
    model = model.under({"kind": "weight", "compute": compute}, *rules)
    parameters = model.explain("--target", "sm_90a")["parameters"]
    assert {use["fused"] for p in parameters if len(p["shape"]) == 2 for use in p["uses"]} == {True}
    model = model.compile("--target", "sm_90a", "--ptx-only")

    for batches in ([labelled(0)], [labelled(0), labelled(1)]):
        step = simulate(model, batches)
        losses, expected = steps.autograd(module, batches)
        torch.testing.assert_close(step.losses, losses, rtol=tolerance, atol=0)
        gradients = step.gradients
        assert gradients.keys() == expected.keys()
        for name, gradient in gradients.items():
            assert relative_error(gradient, expected[name]) < tolerance, name
        assert (step.stats["simulator"]["tensor_core_instructions"] > 0) == (compute == "bf16")

    # A sum of two terms has one order, so NCCL gives the same bits.
    gather = "collective" if compute == "bf16" else "staged"
    step = simulate(model, batches, "--gather", gather, launch=True)
    torch.testing.assert_close(step.gradients, gradients, rtol=0, atol=0)
    assert step.stats["reduce_scatters"] == 3


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Over 3 ranks, rows divide evenly, unevenly and not at all. Each gradient is part of x."""

    def forward(m, x):
        parts = [m.even, m.uneven, m.empty, m.scalar, m.fp16, m.bf16]
        return (torch.cat([part.flatten() for part in parts]) * x).sum()

    shapes = {"even": [6, 2], "uneven": [5, 3], "empty": [1, 4], "scalar": []}
    shapes |= {"fp16": [3], "bf16": [4]}
    module = Function(forward, **{name: torch.randn(shape) for name, shape in shapes.items()})
    model = steps.export(module, {"x": torch.ones(39)}, tmp_path_factory.mktemp("uneven") / "out")
    model = model.under({"name": "fp16", "reduce": "fp16"}, {"name": "bf16", "reduce": "bf16"})
    return model.compile("--target", "sm_90a", "--ptx-only"), module


@pytest.mark.parametrize(
    ("launch", "gpus", "by_nccl"), [(False, 3, False), (True, 3, True), (True, 1, False)]
)
def test_shards_scalars_and_reduce_dtypes(uneven, launch, gpus, by_nccl):
    model, module = uneven
    batches = [{"x": torch.randint(-20, 20, (39,)) * 3.0} for _ in range(3)]
    env = {"DIECAST_SIM_DEVICES": str(gpus)}
    step = simulate(model, batches, launch=launch, env=env)
    expected = steps.autograd(module, batches)[1]
    # A third is not exact in fp16.
    torch.testing.assert_close(step.gradients["fp16"], expected.pop("fp16"), rtol=0, atol=0.05)
    torch.testing.assert_close({name: step.gradients[name] for name in expected}, expected)
    assert all(shards["scalar"] == step.gradients["scalar"] for shards in step.shards)
    assert step.stats["reduce_scatters"] == 3
    # Gathers fetch 80 bytes of rows at most, and NCCL twice this rank's 66.
    assert (step.stats["link_bytes"] >= 132) == by_nccl


@pytest.mark.filterwarnings("ignore:.*narrow-gather")
def test_an_optimiser_trains_it():
    """Each step must see the masters' new values, in their gathered forms."""
    layers = {name: torch.nn.Linear(40, 40, bias=False) for name in ("k_proj", "gate_proj")}
    module = Function(
        lambda m, x: m.gate_proj(m.k_proj(x * m.gain)).square().mean(),
        gain=torch.ones(40),
        **layers,
    )
    rules = [{"module": name, "gather": GATHERS[name], "compute": "fp32"} for name in layers]
    x, policy = torch.randn(3, 40), {"version": 1, "rules": rules}
    fast = diecast.compile(module, x, policy=policy, target="sm_90a", train=True, simulate=True)
    curves = []
    for each in (fast, with_gathers(module)):
        optimiser = torch.optim.SGD(each.parameters(), lr=1)
        curves.append([])
        for _ in range(3):
            with torch.enable_grad():
                curves[-1].append(each(x))
                curves[-1][-1].backward()
            optimiser.step()
            optimiser.zero_grad()
    torch.testing.assert_close(*curves, rtol=1e-3, atol=0)
    assert curves[0][2] < curves[0][0] / 2

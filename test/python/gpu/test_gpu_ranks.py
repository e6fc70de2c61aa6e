"""A small Llama on several simulated GPUs: gathers, processes, link bytes and faults."""

import functools
import json
import os

import pytest
import torch
import transformers

from diecast.exporter.command import main as export_command
from driver import BIN, MPIRUN, Model, command, read_outputs
from gpu import simulate
from models import fp8_rule, randomized, small_llama, tokens
from reference import relative_error, same_bits, with_fp8_channel_weights
from simulator import SHIM_FOLDER

each_target = pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
each_gather = pytest.mark.parametrize("gather", ["direct", "staged", "collective"])

FEW = tokens(1, 3)
# More rows than one tile of any target covers.
MANY = tokens(33, 8)
NO_PEERS = {"DIECAST_SIM_PEER_ACCESS": "0"}
ONE_GPU = {"DIECAST_SIM_DEVICES": "1"}
ENDLESS_KERNEL = ["PLANT_FROM=ret;", "PLANT_TO={ again: bra again; }"]
STAGING_RACE = "of 'staging', which a copy in flight may be writing"


class Llama:
    """An artifact for one target, and what it gives on one rank."""

    def __init__(self, exported, target):
        self.model = exported.under(fp8_rule("bf16")).compile("--target", target, "--ptx-only")
        self.expected, _ = self.run(FEW)

    def run(self, inputs, *options, env=None):
        """Every rank's logits, which must be the same, and the stats."""
        line, outputs = self.model.run_line(inputs, outputs="rank{rank}")
        file = outputs.with_name("stats.json")
        launcher = [*MPIRUN, "-n", "2"] if "mpirun" in options else []
        options = [option for option in options if option != "mpirun"]
        command(*line, "--simulate", "--stats", file, *options, launcher=launcher, env=env)
        stats = json.loads(file.read_text())
        logits = [read_outputs(outputs.with_stem(f"rank{r}"))[0] for r in range(stats["ranks"])]
        assert all(same_bits(other, logits[0]) for other in logits)
        return logits[0], stats

    def check(self, *options, env=None):
        logits, stats = self.run(FEW, *options, env=env)
        assert same_bits(logits, self.expected)
        return stats

    def fail(self, *options, inputs=FEW, launcher=(), env=None):
        line, outputs = self.model.run_line(inputs)
        message = command(*line, *options, launcher=launcher, env=env, status=1).stderr
        assert not outputs.exists()
        return message


@pytest.fixture(scope="module")
def module():
    """It has three layers, so that the last reuses the staging memory of the first."""
    torch.manual_seed(0)
    config = small_llama().config
    config.num_hidden_layers = 3
    return randomized(transformers.LlamaForCausalLM(config))


@pytest.fixture(scope="module")
def llama(module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    module.save_pretrained(folder / "checkpoint")
    assert export_command([str(folder / "checkpoint"), "-o", str(folder / "out")]) == 0
    compile_for = functools.cache(functools.partial(Llama, Model(folder / "out")))
    return lambda target="sm_80": compile_for(target)


def fetched(stats):
    """The bytes that the simulator saw cross a link to rank 0."""
    return sum(link["bytes"] for link in stats["simulator"]["links"] if link["to"] == 0)


@each_target
def test_one_rank_matches_pytorch(module, llama, target):
    expected = with_fp8_channel_weights(module)(**FEW).logits
    assert relative_error(llama(target).expected, expected) < 2e-2


@each_target
@each_gather
def test_ranks_in_one_process(llama, target, gather):
    for ranks in (1, 2, 3, 4):
        stats = llama(target).check("--ranks", ranks, "--gather", gather)
        assert (stats["target"], stats["gather"]) == (target, gather)
        assert (stats["staged_parameters"] > 0) == (gather == "staged" and ranks > 1)
        assert (stats["all_gathers"] > 0) == (gather == "collective")


@each_target
@each_gather
def test_ranks_under_mpirun(llama, target, gather):
    stats = llama(target).check("mpirun", "--gather", gather, "--repeat", 2)
    assert (stats["ranks"], stats["gather"]) == (2, gather)
    assert fetched(stats) > 0


@each_gather
def test_repeats_are_counted_alone(llama, gather):
    runs = [llama().check("--ranks", 2, "--gather", gather, "--repeat", n) for n in (1, 2, 3)]
    # Only the first run reads rank 1's half of the seven norms' weights, unless all is gathered.
    norms = 0 if gather == "collective" else 7 * 32 * 4
    assert fetched(runs[0]) - norms == fetched(runs[1]) == fetched(runs[2]) > 0
    assert runs[0]["link_bytes"] - norms == runs[2]["link_bytes"]
    assert runs[2]["simulator"]["graph_launches"] == (2 if gather == "direct" else 0)


@each_gather
def test_ranks_share_a_gpu(llama, gather):
    stats = llama().check("--ranks", 3, "--gather", gather, env=ONE_GPU)
    assert fetched(stats) == stats["link_bytes"] == 0


def test_processes_share_a_gpu_except_through_nccl(llama):
    llama().check("mpirun", "--gather", "staged", env=ONE_GPU)
    options = ("--simulate", "--gather", "collective")
    message = llama().fail(*options, launcher=[*MPIRUN, "-n", "2"], env=ONE_GPU)
    assert "NCCL, which needs a GPU for each" in message


def test_without_peer_access(llama):
    assert llama().check("--ranks", 3, env=NO_PEERS)["gather"] == "collective"
    assert llama().check("mpirun", env=NO_PEERS)["gather"] == "collective"
    for gather, launcher in (("direct", []), ("staged", [*MPIRUN, "-n", "2"])):
        options = ("--simulate", "--ranks", 2, "--gather", gather)
        message = llama().fail(*options, launcher=launcher, env=NO_PEERS)
        assert message.count(f"{gather} gathers need peer access") == 1


def count_remote_bytes(module, inputs, ranks):
    """What rank 0 needs of the others' rows: fp8 matrices with row scales, and fp32 vectors."""
    total = 0
    for name, parameter in module.named_parameters():
        rows = len(parameter)
        wanted = inputs["input_ids"].flatten() if "embed" in name else torch.arange(rows)
        row_bytes = parameter.shape[1] + 4 if parameter.ndim == 2 else 4
        total += int((wanted.unique() >= -(-rows // ranks)).sum()) * row_bytes
    return total


@each_target
@pytest.mark.parametrize(("inputs", "gather"), [(FEW, "direct"), (MANY, "staged")])
def test_each_remote_byte_crosses_once(module, llama, target, inputs, gather):
    logits, stats = llama(target).run(inputs, "--ranks", 2)
    assert same_bits(logits, llama(target).run(inputs)[0])
    assert stats["gather"] == gather
    remote = count_remote_bytes(module, inputs, 2)
    assert remote <= fetched(stats) <= 1.05 * remote
    assert fetched(stats) == pytest.approx(stats["link_bytes"], rel=0.01)


@pytest.mark.parametrize("gather", ["staged", "collective"])
def test_copies_are_predicted_exactly(llama, gather):
    stats = llama().check("--ranks", 3, "--gather", gather)
    assert fetched(stats) == stats["link_bytes"]


@pytest.mark.parametrize(
    ("storage", "remote"),
    [("fp8_e4m3:tensor", 3 * 64), ("fp8_e4m3:channel", 3 * (64 + 4)), ("mxfp8", 3 * (64 + 2))],
)
def test_only_rows_and_their_own_scales_are_staged(tmp_path, storage, remote):
    # Over 4 ranks, 5 rows are 2, 2, 1 and 0.
    inputs = {"input": torch.randn(2, 64)}
    model = Model.export(torch.nn.Linear(64, 5, bias=False), inputs, tmp_path / "out")
    model = model.under({"kind": "weight", "storage": storage, "compute": "bf16"})
    model = model.compile("--target", "sm_80", "--ptx-only")
    (expected,), _ = simulate(model, inputs)
    (found,), counters = simulate(model, inputs, "--ranks", 4, "--gather", "staged")
    assert same_bits(found, expected)
    assert fetched({"simulator": counters}) == remote


@each_target
def test_no_seed_deadlocks_with_one_resident_block(llama, target):
    for seed in range(1, 7):
        env = {"DIECAST_SIM_SEED": str(seed), "DIECAST_SIM_RESIDENT": "1"}
        llama(target).check("--ranks", 2 + seed % 2, "--gather", "staged", env=env)


def plant(model, **fault):
    env = {"LD_LIBRARY_PATH": str(SHIM_FOLDER), **fault}
    return model.fail("--simulate", "--ranks", 2, "--gather", "staged", env=env)


@each_target
def test_a_staging_buffer_reused_early_is_caught(llama, target):
    assert STAGING_RACE in plant(llama(target), PLANT_IGNORE="cuStreamWaitEvent")


@each_target
def test_a_flag_that_never_comes_is_an_error(llama, target):
    message = plant(llama(target), PLANT_IGNORE="cuStreamWriteValue32", DIECAST_TIMEOUT="0.01")
    assert "a shard of the weight did not arrive" in message


@each_target
def test_cuda_sees_the_order_of_copies_and_kernels(llama, target):
    serial = {"DIECAST_SIM_SERIAL": "1", "DIECAST_TIMEOUT": "0.01"}
    llama(target).check("--ranks", 2, "--gather", "staged", env=serial)


def test_only_a_staged_shard_takes_a_fence_across_the_gpu(llama):
    fault = {"PLANT_FROM": r"fence\.proxy\.async;", "PLANT_TO": "trap;"}
    env = {"LD_LIBRARY_PATH": str(SHIM_FOLDER), **fault}
    llama("sm_90a").check("--ranks", 2, "--gather", "direct", env=env)
    assert "trap" in plant(llama("sm_90a"), **fault)


@each_gather
def test_a_bad_token_is_blamed_on_its_step(llama, gather):
    options = ("--simulate", "--ranks", 2, "--gather", gather)
    inputs = {"input_ids": torch.tensor([[1, 9999]])}
    for launcher in ([], [*MPIRUN, "-n", "2"]):
        message = llama().fail(*options, inputs=inputs, launcher=launcher)
        assert "embed_tokens" in message
        assert "out of range" in message


@pytest.mark.parametrize(
    ("fate", "complaint"),
    [
        ("stalls before joining", "timed out after 4 s waiting for another rank to join the job"),
        ("dies before joining", ""),
        ("stalls while writing", "timed out after 4 s waiting for another rank to catch up"),
        ("skips a run", "rank 0 runs the model while rank 1 makes another call"),
        (
            "hangs in a run",
            "timed out after 4 s waiting for another rank to finish its all-gathers",
        ),
        ("dies in a run", ""),
    ],
)
def test_a_rank_that_never_arrives(llama, fate, complaint):
    line, outputs = llama().model.run_line(FEW, outputs="rank{rank}")
    line = [*map(str, line), "--simulate", "--gather", "collective"]
    other = [str(BIN / "diecast"), *line]
    repeats = {"skips a run": 2, "dies in a run": 10**6}.get(fate, 1)
    if fate == "stalls while writing":
        os.mkfifo(outputs.with_stem("rank1"))
    second = {
        "stalls before joining": ["sleep", "100"],
        "dies before joining": ["false"],
        "stalls while writing": other,
        "skips a run": [*other, "--outputs", os.devnull],
        "hangs in a run": ["env", f"LD_LIBRARY_PATH={SHIM_FOLDER}", *ENDLESS_KERNEL, *other],
        "dies in a run": ["timeout", "--preserve-status", "2", *other, "--repeat", repeats],
    }[fate]
    before = set(outputs.parent.iterdir())
    # Only the first rank is short of patience, so that it is the one to complain.
    first = [*MPIRUN, "-n", "1", "env", "DIECAST_TIMEOUT=4"]
    status = 143 if fate == "dies in a run" else 1
    arguments = [*line, "--repeat", repeats, ":", "-n", "1", *second]
    done = command(*arguments, launcher=first, status=status)
    assert complaint in done.stderr
    assert set(outputs.parent.iterdir()) == before


def test_a_bad_time_out_is_refused(llama):
    message = llama().fail("--simulate", env={"DIECAST_TIMEOUT": "soon"})
    assert "in DIECAST_TIMEOUT, found 'soon'" in message


def test_with_no_gpu_the_message_names_the_simulator(llama):
    message = llama().fail(env={"CUDA_VISIBLE_DEVICES": ""})
    assert "NVIDIA GPU" in message
    assert "pass --simulate" in message
    assert "found no NVIDIA GPU" in llama().fail("--simulate", env={"DIECAST_SIM_DEVICES": "0"})

"""No process takes itself for rank 0 of 1 by mistake, and no rank's outputs are lost."""

import json

import pytest
import torch

from driver import MPIRUN, Model, command, read_outputs

LINEAR, INPUTS = torch.nn.Linear(8, 4), {"input": torch.ones(2, 8)}
TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "none"}
BATCH_SCRIPT = {"SLURM_JOB_ID": "5", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    return Model.export(LINEAR, INPUTS, tmp_path_factory.mktemp("launchers") / "out")


@pytest.fixture(scope="module")
def model(exported):
    return exported.compile()


def run(model, env, *options, processes=0):
    """Checks the outputs, and returns the stats."""
    line, outputs = model.run_line(INPUTS)
    stats, launcher = (
        outputs.with_name("stats"),
        [*MPIRUN, "-n", str(processes)] if processes else [],
    )
    command(*line, "--stats", stats, *options, env=env, launcher=launcher)
    torch.testing.assert_close(read_outputs(outputs)[0], LINEAR(**INPUTS))
    return json.loads(stats.read_text())


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (TORCHRUN, "torchrun"),
        ({**BATCH_SCRIPT, **TORCHRUN, "SLURM_STEP_NUM_TASKS": "2"}, "torchrun"),
        ({**TORCHRUN, "OMPI_COMM_WORLD_RANK": "0"}, "torchrun"),
        ({"PMI_RANK": "0", "PMI_SIZE": "2"}, "MPICH or Intel MPI"),
        ({**BATCH_SCRIPT, "SLURM_STEP_NUM_TASKS": "8"}, "srun"),
        ({"PMIX_RANK": "1"}, "PMIx"),
    ],
)
def test_a_job_is_refused_unless_it_asks_for_replicas(model, env, name):
    line, outputs = model.run_line(INPUTS)
    message = command(*line, env=env, status=1).stderr
    assert all(words in message for words in (name, "Open MPI's mpirun", "DIECAST_REPLICAS=1"))
    assert not outputs.exists()
    assert run(model, {**env, "DIECAST_REPLICAS": "1"})["ranks"] == 1


@pytest.mark.parametrize(
    "env",
    [
        BATCH_SCRIPT,
        {**BATCH_SCRIPT, "SLURM_STEP_NUM_TASKS": "1", "PMI_RANK": "0", "PMI_SIZE": "1"},
        {"RANK": "0", "WORLD_SIZE": "1"},
        {"RANK": "16"},
    ],
)
def test_a_single_process_runs(model, env):
    assert run(model, env, "--ranks", 2)["ranks"] == 2


def test_mpirun_may_inherit_another_launchers_variables(model):
    assert run(model, {"RANK": "1", "WORLD_SIZE": "2"}, processes=2)["ranks"] == 2


def test_replicas_spread_over_the_gpus(exported):
    env = {**TORCHRUN, "LOCAL_RANK": "1", "DIECAST_REPLICAS": "1", "DIECAST_SIM_DEVICES": "2"}
    assert run(exported, env, "--target", "sm_80", "--simulate")["device_index"] == 1


def test_ranks_with_their_own_inputs_need_their_own_outputs(model):
    line, outputs = model.run_line(INPUTS)
    given = line[position := line.index("--inputs") + 1]
    for rank in range(2):
        given.with_stem(f"in{rank}").symlink_to(given)
    line[position] = given.with_stem("in{rank}")
    assert "put {rank} in --outputs too" in command(*line, "--ranks", 2, status=1).stderr
    assert not outputs.exists()
    command(*line)

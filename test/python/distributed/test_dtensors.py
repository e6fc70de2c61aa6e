"""On two ranks, a module that trains behaves as one under FSDP2 does."""

import json
import subprocess
import sys

import pytest

import sharded_job
from driver import MPIRUN, TORCHRUN, script_environment

LAUNCHERS = {"torchrun": TORCHRUN, "mpirun": [*MPIRUN, "-n", "2", sys.executable]}


@pytest.fixture(scope="module", params=LAUNCHERS)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    line = [*LAUNCHERS[request.param], sharded_job.__file__, folder]
    done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
    return done, [json.loads(file.read_text()) for file in sorted(folder.glob("*.json"))]


@pytest.mark.parametrize("name", sharded_job.CHECKS)
def test_both_ranks_pass(job, name):
    results = [report.get(name, "not reached") for report in job[1]]
    assert results == ["passed"] * 2, "\n".join(results)


def test_the_job_ends_cleanly(job):
    assert job[0].returncode == 0, job[0].stderr

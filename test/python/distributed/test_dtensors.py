"""On two ranks, a module that trains behaves as one under FSDP2 does."""

import sys

import pytest

import sharded_job
from driver import MPIRUN, TORCHRUN
from rank_checks import Job

LAUNCHERS = {"torchrun": TORCHRUN, "mpirun": [*MPIRUN, "-n", "2", sys.executable]}


@pytest.fixture(scope="module", params=LAUNCHERS)
def job(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return Job(LAUNCHERS[request.param], sharded_job.__file__, folder)


@pytest.mark.parametrize("name", sharded_job.CHECKS)
def test_both_ranks_pass(job, name):
    job.assert_passed(name)

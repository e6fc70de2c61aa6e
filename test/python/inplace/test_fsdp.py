"""Stock `fully_shard` gathers each parameter of an applied model in its own format."""

import pytest

import fsdp_apply_job
from driver import TORCHRUN
from rank_checks import Job


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return Job(TORCHRUN, fsdp_apply_job.__file__, tmp_path_factory.mktemp("fsdp"))


@pytest.mark.parametrize("name", fsdp_apply_job.CHECKS)
def test_both_ranks_pass(job, name):
    job.assert_passed(name)

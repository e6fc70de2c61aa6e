"""A seeded part of PyTorch's OpInfo samples. `tools/dev opinfo` runs them all."""

import math
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from driver import SUPPORT
from opinfo.compare import difference

PART = 250


def test_samples_match_or_are_refused_by_name():
    # Importing PyTorch's test library changes global settings, so it gets a process of its own.
    command = [sys.executable, "-m", "opinfo", "--part", str(PART)]
    done = subprocess.run(command, cwd=SUPPORT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    # Refusing everything would pass too. The exporter takes more than half of PyTorch's ops.
    assert int(re.search(r"(\d+) matched", done.stdout)[1]) > PART / 2


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
def test_comparison_notices_a_wrong_result(dtype, error):
    exact = torch.tensor([1 / 3, -2 / 7, math.inf, math.nan], dtype=torch.float64)
    right = exact.to(dtype)
    sample = SimpleNamespace(expected=right, in_fp64=lambda: exact)
    assert difference(right.nextafter(right * 0).where(right.isfinite(), right), sample) is None
    wrong = [right * (1 + error), right.nan_to_num(posinf=math.inf), right.clamp(max=9)]
    for result in (*wrong, exact, right[:3], (right, right)):
        assert difference(result, sample)

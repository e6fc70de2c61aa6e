"""Compiles for a GPU target, and runs in the simulator."""

import json

from driver import MPIRUN, command, read_outputs
from simulator import SHIM_FOLDER

TARGETS = ["sm_80", "sm_89", "sm_90a"]


def spread():
    """Each way to run with direct and staged gathers, as the options and processes to simulate."""
    yield ["--ranks", 1], None
    for gather in ("direct", "staged"):
        yield from ((["--ranks", n, "--gather", gather], None) for n in (2, 3, 4))
        yield ["--gather", gather], 2


def simulate(model, inputs, *options, env=None, processes=None):
    """The outputs, and the simulator's counters."""
    line, outputs = model.run_line(inputs)
    stats = outputs.with_name("stats.json")
    launcher = [*MPIRUN, "-n", str(processes)] if processes else []
    command(*line, "--simulate", "--stats", stats, *options, launcher=launcher, env=env)
    return read_outputs(outputs), json.loads(stats.read_text())["simulator"]


def plant(model, inputs, pattern, replacement, *options, kernel="gemm"):
    """What the simulator says once `pattern` is replaced in the lines of the PTX."""
    fault = {"PLANT_FROM": pattern, "PLANT_TO": replacement, "PLANT_KERNEL": kernel}
    line, outputs = model.run_line(inputs)
    env = {"LD_LIBRARY_PATH": str(SHIM_FOLDER), **fault}
    message = command(*line, "--simulate", *options, env=env, status=1).stderr
    assert not outputs.exists()
    return message


def count_bytes(counters, name, direction):
    return sum(block[direction] for block in counters["memory"] if block["name"] == name)

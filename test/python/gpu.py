"""Compiles for a GPU target, and runs in the simulator."""

import json

from driver import command, read_outputs
from simulator import SHIM_FOLDER

TARGETS = ["sm_80", "sm_89", "sm_90a"]


def simulate(model, inputs, *options, env=None):
    """The outputs, and the simulator's counters."""
    line, outputs = model.run_line(inputs)
    stats = outputs.with_name("stats.json")
    command(*line, "--simulate", "--stats", stats, *options, env=env)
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

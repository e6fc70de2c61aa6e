"""Runs many checks in one job of two ranks, since starting the ranks takes longer than they do."""

import json
import subprocess
import traceback

import pytest

from driver import script_environment


def run_checks(checks, folder, rank):
    """On a rank. `checks` are functions by name."""
    report = {}
    for name, check in checks.items():
        try:
            check()
            report[name] = "passed"
        except (Exception, pytest.fail.Exception):
            report[name] = traceback.format_exc()
        (folder / f"{rank}.json").write_text(json.dumps(report))


class Job:
    def __init__(self, launcher, script, folder):
        line = [*launcher, script, folder]
        self.done = subprocess.run(line, env=script_environment(), capture_output=True, text=True)
        self.reports = [json.loads(file.read_text()) for file in sorted(folder.glob("?.json"))]

    def assert_passed(self, name):
        results = [report.get(name, self.done.stderr) for report in self.reports]
        assert results == ["passed"] * 2, "\n".join(results) or self.done.stderr
        assert self.done.returncode == 0, self.done.stderr

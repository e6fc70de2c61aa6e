"""Runs steps one at a time, each in a process group of its own and under a time limit."""

import math
import os
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpu_kit.results import Results
from gpu_kit.steps import Setting, Step, find_toolkit

_GRACE_SECONDS = 5
# If the runner itself is killed, the archive is at most this old.
_PACKING_SECONDS = 5
_TIMED_OUT = 124
# A step prints its figures on lines that begin so.
_FIGURE = "> "


class Runner:
    def __init__(
        self, setting: Setting, results: Results, budget: float, limit: float | None
    ) -> None:
        """`limit` takes the place of each step's own. Both are in seconds, and may be infinite."""
        self._setting, self._results, self._limit = setting, results, limit
        self._start = time.monotonic()
        self._end = self._start + budget
        self._counts: Counter[str] = Counter()

    def _execute(self, step: Step, log: Path, seconds: float) -> int:
        environment = dict(os.environ)
        # PyTorch brings its own CUDA libraries, which the toolkit's must not hide.
        if step.uses_toolkit:
            environment["LD_LIBRARY_PATH"] += f":{find_toolkit() / 'lib64'}"
        # The limit is kept by another process, so that it holds even if the runner is killed.
        timeout = ["timeout", f"--kill-after={_GRACE_SECONDS}", f"{seconds:f}"]
        with log.open("w") as output:
            process = subprocess.Popen(
                [*timeout, *step.command()],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=environment,
                preexec_fn=os.setpgrp,
            )
        try:
            while True:
                self._results.pack()
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(_PACKING_SECONDS)
        finally:
            # `timeout` passes this on, and mpirun needs it to end its ranks.
            process.terminate()
            process.wait()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _run(self, step: Step) -> None:
        say, start = self._results.say, time.monotonic()
        seconds = min(self._limit or step.seconds, self._end - start)
        log = self._results.begin(step.name)
        status = self._execute(step, log, seconds)
        taken = time.monotonic() - start
        lines = log.read_text(errors="replace").splitlines()
        self._counts["failed" if status else "passed"] += 1
        if status == 0:
            say(f"ok      {step.name} ({taken:.0f} s)")
        elif status == _TIMED_OUT or taken >= seconds:
            say(f"FAILED  {step.name}: stopped after {math.ceil(seconds)} s; see {log.name}")
        else:
            say(f"FAILED  {step.name}: status {status} after {taken:.0f} s; see {log.name}")
        figures = [line.removeprefix(_FIGURE) for line in lines if line.startswith(_FIGURE)]
        others = [line[:200] for line in lines if not line.startswith(_FIGURE)]
        for line in (*figures, *(others[-8:] if status else ())):
            say(f"    {line}")

    def run(self, steps: Sequence[Step]) -> bool:
        """Gives whether each step has passed or was skipped."""
        say, left = self._results.say, list(steps)
        try:
            while left and time.monotonic() + 1 < self._end:
                if obstacle := left[0].find_obstacle():
                    say(f"skipped {left[0].name}: {obstacle}")
                    self._counts["skipped"] += 1
                else:
                    self._run(left[0])
                del left[0]
        except KeyboardInterrupt:
            say("interrupted")
        finally:
            if left:
                say(f"{len(left)} not run: {' '.join(step.name for step in left)}")
            counts = (f"{self._counts[word]} {word}" for word in ("passed", "failed", "skipped"))
            say(f"{', '.join(counts)}, in {time.monotonic() - self._start:.0f} s")
            self._results.pack()
        return not left and not self._counts["failed"]

"""Runs the `diecast` command on exported models, as a user would."""

import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors.torch import load, save_file

import diecast

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[2]
BUILD = Path(os.environ.get("DIECAST_BUILD_DIR") or ROOT / "build").resolve()
BIN = BUILD / "bin"


def read_setting(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def _retarget(arguments):
    """DIECAST_TEST_TARGET=sm_80 runs tests that were written for the CPU in the simulator."""
    target = os.environ.get("DIECAST_TEST_TARGET")
    if not target or {"--target", "--simulate"} & set(arguments):
        return []
    extra = {"compile": ["--target", target], "run": ["--target", target, "--simulate"]}
    return extra.get(arguments[0], [])


MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none", "--timeout", "300"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
TORCHRUN += ["--local-addr=127.0.0.1"]
MPI_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def script_environment():
    """For a test file that runs itself as a script, perhaps under mpirun, and imports from here."""
    return {**os.environ, **MPI_AS_ROOT, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(SUPPORT)}


def command(*arguments, launcher=(), env=None, status=0):
    """Runs `diecast` and checks its exit status."""
    line = [*launcher, str(BIN / "diecast"), *map(str, arguments), *_retarget(arguments)]
    done = subprocess.run(
        line,
        capture_output=True,
        text=True,
        env={**os.environ, **MPI_AS_ROOT, **(env or {})},
        timeout=600,
    )
    assert done.returncode == status, f"{' '.join(line)}\n{done.stderr}"
    return done


@dataclass(frozen=True)
class Model:
    """An export, with a policy if it has been given one, or an artifact compiled from those."""

    folder: Path
    policy: Path | None = None
    artifact: Path | None = None

    @staticmethod
    def export(module, inputs, folder, dynamic=None):
        diecast.export(module, (), inputs, folder, dynamic=dynamic)
        return Model(folder)

    @property
    def ir(self):
        return self.folder / "model.mlir"

    def _scratch(self):
        return Path(tempfile.mkdtemp(dir=self.folder.parent))

    def _source(self):
        if self.artifact:
            return [self.artifact]
        return [self.ir, *(["--policy", self.policy] if self.policy else [])]

    def under(self, *rules):
        """This model under a policy. Rule i is on line 3 + i of its file."""
        policy = self._scratch() / "policy.yaml"
        policy.write_text("version: 1\nrules:\n" + "".join(f"  - {json.dumps(r)}\n" for r in rules))
        return Model(self.folder, policy)

    def explain(self, *options):
        return json.loads(command("explain", *self._source(), "--format", "json", *options).stdout)

    def compile(self, *options):
        artifact = self._scratch() / "artifact"
        command("compile", *self._source(), *options, "-o", artifact)
        return replace(self, artifact=artifact)

    def run_line(self, inputs, outputs="outputs"):
        """The arguments of `diecast run`, and the file that it is to write."""
        scratch = self._scratch()
        given, wanted = scratch / "inputs.safetensors", scratch / f"{outputs}.safetensors"
        save_file({name: x.contiguous().clone() for name, x in inputs.items()}, given)
        files = ["--weights", self.folder, "--inputs", given, "--outputs", wanted]
        return ["run", *self._source(), *files], wanted

    def run(self, inputs, *options, env=None):
        line, outputs = self.run_line(inputs)
        command(*line, *options, env=env)
        return read_outputs(outputs)

    def fail(self, inputs, *options):
        """Runs, expecting exit status 1 and no output, and returns the message."""
        line, outputs = self.run_line(inputs)
        message = command(*line, *options, status=1).stderr
        assert not outputs.exists()
        return message


def read_outputs(file):
    tensors = load(file.read_bytes())
    assert tensors
    return [tensors[f"output{i}"] for i in range(len(tensors))]

"""Times and checks Diecast on this machine's GPU, or checks it in the simulator."""

import argparse
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gpu_kit import TARGETS
from gpu_kit.results import Results
from gpu_kit.runner import Runner
from gpu_kit.steps import GROUPS, Setting, find_toolkit, list_steps, select

KIT = Path(__file__).resolve().parents[2]
# With the runner's start and end, this fits a job of ten minutes.
_BUDGET_SECONDS = 560


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError(f"expected more than 0 seconds, found {text}")
    return float(text)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help=f"a name, a glob, or one of {', '.join(GROUPS)}")
    add("--list", action="store_true", help="print the steps with their groups and limits")
    add("--simulate", metavar="TARGET", help="run the small forms for a target in the simulator")
    add("--quick", action="store_true", help="take the small forms, and few of the checks")
    add("--budget", type=_seconds, metavar="SECONDS", help=f"for all; on a GPU {_BUDGET_SECONDS}")
    add("--limit", type=_seconds, metavar="SECONDS", help="for each step, in place of its own")
    add("--results", type=Path, default="gpu-kit-results", metavar="FOLDER", help="for the logs")
    add("--archive", type=Path, metavar="FILE", help="default: FOLDER/DATE-TIME.tar.gz")
    return parser.parse_intermixed_args()


def _find_gpu() -> tuple[str, int, str]:
    """The first GPU's target, the number of GPUs, and its name."""
    command = ["timeout", "--kill-after=5", "60", str(KIT / "bin/diecast-gpu-kit"), "device"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit("gpu-kit: cannot use a GPU; without one, run --simulate TARGET")
    capability, gpus, name = done.stdout.strip().split(maxsplit=2)
    suited = [target for least, target in TARGETS.items() if least <= int(capability)]
    if not suited:
        sys.exit(f"gpu-kit: expected a compute capability of 80 or more, found {capability}")
    return suited[-1], int(gpus), name


def _unpack(target: str, folder: Path) -> None:
    packed = KIT / f"artifacts/{target}.tar.xz"
    if not packed.is_file():
        found = sorted(file.name.split(".")[0] for file in packed.parent.glob("*.tar.xz"))
        sys.exit(f"gpu-kit: expected artifacts for {target}, found them for {', '.join(found)}")
    # Python has its own xz, which a plain machine may lack.
    subprocess.run([sys.executable, "-Wignore", "-m", "tarfile", "-e", packed, folder], check=True)


def main() -> int:
    options = _parse()
    os.environ["PATH"] += f":{find_toolkit() / 'bin'}"
    libraries = (os.environ.get("LD_LIBRARY_PATH"), str(KIT / "lib"))
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
    # The diecast package takes its libraries from this folder's `lib`.
    os.environ["DIECAST_BUILD_DIR"] = str(KIT)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    simulates = bool(options.simulate)
    target, gpus, name = (options.simulate, 2, "the simulator") if simulates else _find_gpu()

    with tempfile.TemporaryDirectory(prefix="gpu-kit-") as scratch:
        os.environ["TMPDIR"] = scratch
        artifacts, folder = Path(scratch, "artifacts"), options.results.absolute()
        _unpack(target, artifacts)
        is_small = simulates or options.quick
        setting = Setting(KIT, artifacts, folder, gpus, simulates, options.quick, is_small)
        held = {path.name for path in artifacts.iterdir()}
        if not options.quick and "quick" in held:
            sys.exit("gpu-kit: this kit has only the quick steps; pass --quick")
        steps = select([s for s in list_steps(setting) if held >= {*s.artifacts}], options.steps)
        if options.list:
            print(*(f"{s.name:<30}{s.group:<12}{s.seconds:>4} s" for s in steps), sep="\n")
            return 0

        archive = options.archive or folder / time.strftime("%Y%m%d-%H%M%S.tar.gz")
        results = Results(folder, archive)
        results.say(f"{target} on {name}")
        budget = options.budget or (math.inf if simulates else _BUDGET_SECONDS)
        limit = options.limit or (math.inf if simulates else None)
        has_passed = Runner(setting, results, budget, limit).run(steps)
    print(f"The results are in {archive}")
    return 0 if has_passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except OSError as error:
        sys.exit(f"gpu-kit: {error}")

"""Installed copies work from outside the checkout, with it and the build folder out of reach."""

import filecmp
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
import torch

import diecast
from driver import BUILD, ROOT, Model, read_outputs, read_setting
from hosted import LLVM
from models import fp8_rule
from reference import relative_error, with_fp8_channel_weights

PACKAGES = sysconfig.get_path("purelib")
TOKENS = {"input_ids": torch.tensor([[5, 17, 42]])}
# In a mount namespace, moves PyTorch out of the build folder, and covers that and the checkout.
HIDE = """
mount --bind "$1" "$2"
mount -t tmpfs none "$3"
mount -t tmpfs none "$4"
shift 4
exec "$@"
"""


def call(*line, **options):
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    (folder / "packages").mkdir()
    return folder


@pytest.fixture(scope="module")
def outside(home):
    """Runs a command in `home`, with none of this process's environment."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    hide = [*unshare, "sh", "-ec", HIDE, "-", PACKAGES, home / "packages", BUILD, ROOT]
    environment = {"PATH": "/usr/bin:/bin:/usr/local/bin", "HOME": str(home)}

    def run(*line, **options):
        return call(*hide, *line, cwd=home, env=environment, **options)

    assert run("find", ROOT, "-type", "f") == ""
    return run


@pytest.fixture(scope="module")
def llama(small):
    """A small Llama under an fp8 policy, and the logits that it must give."""
    model, module = small("llama")
    with torch.no_grad():
        return model.under(fp8_rule("fp32")), with_fp8_channel_weights(module)(**TOKENS).logits


def check_commands(folder, outside, model, expected):
    assert "fp8_e4m3:channel" in outside(
        folder / "diecast", "explain", model.ir, "--policy=fp8-inference"
    )
    line, outputs = model.run_line(TOKENS)
    outside(folder / "diecast", *line)
    assert relative_error(read_outputs(outputs)[0], expected) < 1e-5
    for name in "diecast", "diecast-opt":
        assert f"{name} {diecast.__version__}" in outside(folder / name, "--version")
    assert "--lit-test" in outside(folder / "diecast-lsp-server", "--help-hidden")


@pytest.fixture(scope="module")
def prefix(home):
    call("cmake", "--install", BUILD, "--prefix", home / "moved")
    return (home / "moved").rename(home / "prefix")


def build_example(name, prefix, outside, *options):
    source = shutil.copytree(ROOT / "docs/examples" / name, prefix.parent / name)
    build = source / "build"
    outside("cmake", "-GNinja", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}", *options)
    outside("cmake", "--build", build)
    return build


def test_a_prefix_runs_the_main_job(prefix, outside, llama):
    check_commands(prefix / "bin", outside, *llama)


def test_a_prefix_has_the_simulator(prefix, outside, home):
    inputs, module = {"input": torch.randn(4, 64)}, torch.nn.Linear(64, 8)
    line, outputs = Model.export(module, inputs, home / "linear").run_line(inputs)
    outside(prefix / "bin/diecast", *line, "--target=sm_80", "--simulate")
    assert relative_error(read_outputs(outputs)[0], module(**inputs)) < 1e-5


def test_installed_headers_include_only_installed_headers(prefix):
    headers = [file for file in (prefix / "include").rglob("*") if file.is_file()]
    wanted = {n for h in headers for n in re.findall(r'#include "(.*?)"', h.read_text())}
    ours = {name for name in wanted if not name.startswith(("mlir/", "mlir-c/", "llvm/"))}
    assert "diecast/Dialect/IR/Dialect.h" in ours
    assert {name for name in ours if not (prefix / "include" / name).is_file()} == set()


def test_stock_mlir_opt_loads_the_plugin(prefix, outside, llama):
    model, _ = llama
    plugin = f"--load-dialect-plugin={prefix}/lib/DiecastPlugin.so"
    pipeline = f"--pass-pipeline=builtin.module(diecast-pipeline{{policy={model.policy}}})"
    assert outside("mlir-opt-22", model.ir, plugin, pipeline).count("fp8_e4m3:channel") > 15


def test_a_cmake_project_runs_the_passes_in_its_own_pipeline(prefix, outside, llama):
    files = (ROOT / "docs/examples/passes").iterdir()
    assert sum(len(file.read_text().splitlines()) for file in files) <= 30
    build = build_example("passes", prefix, outside, "-DCMAKE_CXX_COMPILER=clang++-22")
    ir = outside(build / "passes", llama[0].ir)
    assert ir.count("diecast.scales = ") == 15
    assert "linalg.matmul" not in ir
    outside("mlir-opt-22", input=ir)


def test_a_compiler_gets_launches_around_an_op_of_its_own(prefix, outside):
    files = (ROOT / "docs/examples/host").iterdir()
    assert sum(len(file.read_text().splitlines()) for file in files) < 100
    build = build_example("host", prefix, outside, "-DCMAKE_CXX_COMPILER=clang++-22")
    libraries = [prefix / "lib/libDiecastHostRuntime.so", LLVM / "lib/libmlir_runner_utils.so"]
    runner = ["mlir-runner-22", "-entry-point-result=void"]
    runner += [f"--shared-libs={library}" for library in libraries]
    for target in "sm_80", "sm_90a":
        ir = outside(build / "host", "host/model.mlir", target)
        assert "gpu.launch_func" in ir
        printed = outside("env", f"DIECAST_SIMULATE={target}", *runner, input=ir)
        assert re.findall(r"\d+", printed.split("data =")[1]) == ["49", "98", "392", "392"]


def test_c_programs_compile_and_run_and_the_second_loads_no_llvm(prefix, outside, llama, home):
    model, expected = llama
    build = build_example("c", prefix, outside, "-DCMAKE_C_COMPILER=cc")
    outside(build / "compile", model.policy.read_text(), "artifact", input=model.ir.read_text())
    trace = ["env", "LD_DEBUG=files", "LD_DEBUG_OUTPUT=loaded"]
    logits = outside(*trace, build / "run", "artifact", model.folder).split()
    assert relative_error(torch.tensor([*map(float, logits)]).view_as(expected), expected) < 1e-5
    (log,) = home.glob("loaded.*")
    libraries = " ".join(re.findall(r"file=\S*?(lib[^/\s]*\.so)", log.read_text()))
    assert "libDiecastRuntimeC" in libraries
    assert not re.search("LLVM|MLIR", libraries)
    assert outside(build / "gemm") == "421 1393\n"


def pip(python, *arguments):
    """setup.py takes the native parts from this build, and so compiles nothing again."""
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    environment = {"DIECAST_BUILD_DIR": str(BUILD), "CUDA_HOME": read_setting("DIECAST_CUDA_ROOT")}
    call(python, "-m", "pip", *arguments, *options, env={**os.environ, **environment})


def install(requirement, folder):
    """Makes a virtual environment, which borrows PyTorch to save a download of several GB."""
    call(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(f"{PACKAGES}\n{folder.parent / 'packages'}\n")
    pip(folder / "bin/python", "install", "--ignore-installed", "--no-compile", requirement)
    return packages / "diecast"


@pytest.fixture(scope="module")
def source(home):
    """An unpacked source distribution."""
    script = f"from setuptools import build_meta; build_meta.build_sdist({str(home)!r})"
    call(sys.executable, "-c", script, cwd=ROOT)
    (archive,) = home.glob("diecast-*.tar.gz")
    with tarfile.open(archive) as files:
        files.extraction_filter = lambda member, _: member
        files.extractall(home)
    return home / archive.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def plain_wheel(source, home):
    pip(sys.executable, "wheel", source, "--wheel-dir", home)
    (wheel,) = home.glob(f"diecast-{diecast.__version__}-py3-none-linux_*.whl")
    return wheel


@pytest.fixture(scope="module")
def from_wheel(plain_wheel, home):
    return install(plain_wheel, home / "from-wheel")


def test_a_source_distribution_has_all_that_cmake_names(source, tmp_path):
    kept = ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "DIECAST_CUDA_ROOT")
    call("cmake", "-GNinja", source, "-B", tmp_path, *(f"-D{k}={read_setting(k)}" for k in kept))
    assert "Linking CXX executable bin/diecast" in call("ninja", "-n", "-C", tmp_path)


API = """
import sys, torch, diecast
assert diecast.__file__.startswith(sys.prefix)
net, x = torch.nn.Linear(64, 8).requires_grad_(False), torch.randn(4, 64)
fast = diecast.compile(net, x, policy={"version": 1, "rules": [{"name": "*", "storage": "fp16"}]})
torch.testing.assert_close(fast(x), net.half().float()(x))
assert "libLLVM-22" not in open("/proc/self/maps").read()
"""


def test_a_wheel_runs_the_main_job(from_wheel, outside, llama, home):
    model, expected = llama
    commands = home / "from-wheel/bin"
    outside(commands / "diecast-export", model.folder.with_name("checkpoint"), "-o", "exported")
    check_commands(commands, outside, Model(home / "exported", model.policy), expected)
    outside(commands / "python", "-c", API)
    assert (from_wheel / "py.typed").is_file()


@pytest.mark.parametrize("route", ["folder", "git"])
def test_pip_installs_the_same_from_source(route, source, from_wheel, outside, llama, home):
    if route == "git":
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add all"]:
            call(*git, *arguments)
    package = install(f"git+{source.as_uri()}" if route == "git" else source, home / route)
    files = [f.relative_to(from_wheel) for f in from_wheel.rglob("*") if f.is_file()]
    files = [file for file in files if file.suffix != ".pyc"]
    assert filecmp.cmpfiles(from_wheel, package, files, shallow=False) == (files, [], [])
    assert (home / route / "bin/diecast-export").is_file()
    check_commands(home / route / "bin", outside, *llama)


@pytest.fixture(scope="module")
def bundled(source, plain_wheel, home):
    """The wheel of `tools/dev wheel`, installed."""
    environment = {**os.environ, "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}
    call(sys.executable, source / "tools/wheel/bundle.py", plain_wheel, home, env=environment)
    (wheel,) = home.glob("diecast-*-py3-none-manylinux_2_35_*.whl")
    return install(wheel, home / "bundled")


def test_a_bundled_wheel_takes_only_the_basic_libraries_from_the_system(bundled):
    files = [*bundled.glob("native/bin/*"), *bundled.glob("native/lib*/**/*")]
    listed = call("ldd", "-r", *filter(Path.is_file, files))
    assert not re.search("not found|undefined symbol", listed)
    found = {Path(file).resolve() for file in re.findall(r"=> (\S+)", listed)}
    system = {file.name.split(".")[0] for file in found if bundled.parent not in file.parents}
    assert system == {"libc", "libm", "libgcc_s", "libstdc++", "libz"}


def test_a_bundled_wheel_has_the_licences_of_its_libraries(bundled):
    (folder,) = bundled.parent.glob("diecast-*.dist-info/licenses/bundled")
    assert "LLVM Exceptions" in (folder / "libllvm22.txt").read_text()
    assert "GCC RUNTIME LIBRARY EXCEPTION" in (folder / "libgomp1.txt").read_text()
    assert "GNU GENERAL PUBLIC LICENSE" in (folder / "GPL-3").read_text()
    assert "libgomp1: gcc-12 " in (folder / "README").read_text()


def test_a_bundled_wheel_runs_with_the_systems_llvm_covered(bundled, source, outside, home):
    covered = ["sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"', LLVM]
    line = [home / "bundled/bin/python", source / "tools/wheel/try_installed.py"]
    assert outside(*covered, *line, "commands", "apply", "compile").count("passed") == 3


def test_only_a_bundled_wheel_refuses_plugins(bundled, from_wheel, home):
    plugin = f"--load-dialect-plugin={BUILD}/lib/HostDialect.so"
    assert "module" in call(home / "from-wheel/bin/diecast-opt", plugin, input="")
    with pytest.raises(AssertionError, match="own MLIR, which a plugin cannot share"):
        call(home / "bundled/bin/diecast-opt", plugin, input="")


@pytest.mark.parametrize("target", [[], ["--target=sm_90a", "--ptx-only"]], ids=["cpu", "gpu"])
def test_the_relinked_llvm_writes_the_same_artifact(target, bundled, llama, tmp_path):
    model, _ = llama
    for name, folder in {"built": BUILD, "bundled": bundled / "native"}.items():
        options = [f"--policy={model.policy}", *target, "-o", tmp_path / name]
        call(folder / "bin/diecast", "compile", model.ir, *options)
    names = sorted(file.name for file in (tmp_path / "built").iterdir())
    compared = filecmp.cmpfiles(tmp_path / "built", tmp_path / "bundled", names, shallow=False)
    assert len(names) > 1
    assert compared == (names, [], [])

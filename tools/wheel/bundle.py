"""Makes a wheel that needs only the C and C++ libraries of any Linux, and zlib."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from relink import read, relink

OPENMP = "libgomp.so.1"
# The Debian package of each library that auditwheel copies.
GRAFTED = {
    "libLLVM": "libllvm22",
    "libMLIR": "libmlir-22",
    "libre2": "libre2-9",
    "libyaml": "libyaml-0-2",
    "libzstd": "libzstd1",
}
# Those, the files that are copied here, and the headers that are compiled into Diecast.
LICENSED = [*GRAFTED.values(), "lld-22", "libgomp1"]
LICENSED += ["libsimde-dev", "libxxhash-dev", "nlohmann-json3-dev"]


def run_module(*arguments: str | Path, **environment: str) -> None:
    command = [sys.executable, "-m", *arguments]
    subprocess.run(command, check=True, env={**os.environ, **environment})


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def find_installed(package: str, name: str) -> Path:
    """The loader is not asked, since LLVM's folder has its own OpenMP under GCC's name."""
    files = map(Path, read("dpkg-query", "--listfiles", package).splitlines())
    return next(file for file in files if file.name == name)


def complete_native(native: Path) -> list[Path]:
    """Adds what auditwheel would miss or rename, and returns the programs and libraries."""
    # Each of these is another copy of the compiler, for C and C++ hosts, and Python uses none.
    for name in "DiecastPlugin.so", "libDiecastCompilerC.so", "libDiecastGemmC.so":
        (native / "lib" / name).unlink()
    shutil.rmtree(native / "include")
    files = [*native.glob("bin/*"), *native.glob("lib/*.so")]
    read("llvm-strip-22", *files)
    # auditwheel would otherwise follow their paths to the system's LLVM.
    read("patchelf", "--set-rpath", "$ORIGIN/../lib", *files)
    # The compiler looks for its linker here first.
    linker = native / "libexec/diecast/ld.lld"
    linker.parent.mkdir(parents=True)
    shutil.copy(find_installed("lld-22", "ld.lld"), linker)
    # PyTorch loads a library of this name. While the name is the same, the loader gives both the
    # one that came first, and they share its threads. Only the commands use this copy.
    shutil.copy(find_installed("libgomp1", OPENMP), native / "lib")
    return [*files, linker]


def add_licences(folder: Path) -> None:
    """Debian's notice of each package, and the full texts that those refer to."""
    folder.mkdir(parents=True)
    for package in LICENSED:
        notice = Path("/usr/share/doc", package, "copyright")
        if not notice.is_file():
            sys.exit(f"wheel: found no {notice}; install {package} again, with its documents")
        shutil.copy(notice, folder / f"{package}.txt")
        for name in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", notice.read_text("utf-8")):
            text = Path(name).resolve()
            shutil.copy(text, folder)
    fields = "--showformat=${Package}: ${source:Package} ${source:Version}\n"
    heading = "This wheel holds code of these Debian packages. Each line names its source package."
    (folder / "README").write_text(f"{heading}\n\n{read('dpkg-query', '-W', fields, *LICENSED)}")


def check_licensed(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as files:
        names = re.findall(r"^diecast\.libs/([^-\n]+)", "\n".join(files.namelist()), re.MULTILINE)
    if unknown := sorted(set(names) - set(GRAFTED)):
        sys.exit(f"wheel: found no licence for {', '.join(unknown)}; add to GRAFTED in {__file__}")


def bundle(plain: Path, scratch: Path) -> Path:
    """Turns a wheel that uses the system's libraries into one that has its own."""
    run_module("wheel", "unpack", plain, "--dest", scratch / "unpacked")
    tree = only(scratch, "unpacked/*")
    libraries, packed, repaired = (scratch / name for name in ("libraries", "packed", "repaired"))
    libraries.mkdir()
    packed.mkdir()
    relink(complete_native(tree / "diecast/native"), libraries)
    add_licences(only(tree, "*.dist-info") / "licenses/bundled")
    run_module("wheel", "pack", tree, "--dest-dir", packed)
    options = [f"--exclude={OPENMP}", f"--wheel-dir={repaired}", str(only(packed, "*.whl"))]
    run_module("auditwheel", "repair", *options, AUDITWHEEL_LD_LIBRARY_PATH=str(libraries))
    check_licensed(wheel := only(repaired, "*.whl"))
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plain", type=Path, help="a wheel from `pip wheel`")
    parser.add_argument("folder", type=Path, help="where the new one goes")
    arguments = parser.parse_args()
    # pip put patchelf beside this Python.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as scratch:
        try:
            wheel = bundle(arguments.plain, Path(scratch))
        except subprocess.CalledProcessError as error:
            sys.exit(f"wheel: status {error.returncode} from {' '.join(map(str, error.cmd[:4]))}")
        arguments.folder.mkdir(parents=True, exist_ok=True)
        wheel = Path(shutil.move(wheel, arguments.folder / wheel.name))
    print(f"Wrote {wheel}, of {wheel.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

"""Links the distribution's MLIR and LLVM again, with only what a wheel's programs call.

Its shared libraries hold every back end, load Z3, libxml2 and ICU, and need glibc 2.36 for one
function. Its static libraries have the same code, so the programs run on these copies as built.
"""

import platform
import re
import subprocess
from pathlib import Path

BACK_ENDS = ("NVPTX", {"x86_64": "X86", "aarch64": "AArch64"}[platform.machine()])
# lld and MLIR start every back end. Asking for one that was left out gives LLVM's usual error.
STARTS_BACK_END = re.compile(r"LLVMInitialize(\w+?)(?:Target(?:Info|MC)?|AsmPrinter|AsmParser)")
# lld calls these only to link for Windows, and to optimise bitcode. It gets one ELF object.
UNREACHED = re.compile(r"_ZN4llvm16windows_manifest\w+|_Z18getPollyPluginInfov")

PRELUDE = """
#include <stdlib.h>
#include <sys/random.h>

unsigned arc4random(void) {
  unsigned value;
  if (getentropy(&value, sizeof value))
    abort();
  return value;
}
"""


def read(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def list_symbols(files: list[Path], *options: str) -> set[str]:
    listed = read("llvm-nm-22", "--dynamic", "--just-symbol-name", *options, *files)
    return {name.split("@")[0] for name in listed.split() if not name.endswith(":")}


def write_replacements(names: set[str]) -> str:
    """C that stands in for the functions among `names` whose code is left out."""
    lines = [PRELUDE]
    for name in sorted(names):
        if (match := STARTS_BACK_END.fullmatch(name)) and match[1] not in BACK_ENDS:
            # A back end that is linked for another reason brings its own.
            lines.append(f"__attribute__((weak)) void {name}(void) {{}}")
        elif UNREACHED.fullmatch(name):
            lines.append(f"void {name}(void) {{ abort(); }}")
    return "\n".join(lines)


def link(
    output: Path, archives: list[Path], version: str, users: list[Path], *inputs: str | Path
) -> None:
    """Takes from `archives` what `users` call in the shared library that `output` replaces."""
    original = archives[0].with_name(output.name)
    defined = list_symbols([original], "--defined-only") - {version}
    called = defined & list_symbols(users, "--undefined-only")
    # An inline variable that two files define must stay one variable, so it is exported too.
    neighbours = [*users, *(x for x in inputs if isinstance(x, Path) and ".so" in x.suffixes)]
    exported = "".join(f"{name};\n" for name in sorted(defined & list_symbols(neighbours)))
    script, wanted = output.with_suffix(".exports"), output.with_suffix(".wanted")
    script.write_text(f"{version} {{ global: {exported} local: *; }};")
    wanted.write_text("".join(f"--undefined={name}\n" for name in sorted(called)))
    options = [f"-soname={output.name}", f"--version-script={script}", "--undefined-version"]
    options += [f"@{wanted}", "--gc-sections", "--strip-all", "--no-undefined", "--as-needed"]
    flags = ["-shared", "-fuse-ld=lld", *(f"-Wl,{option}" for option in options)]
    read("clang++-22", *flags, "-o", output, *inputs, *archives)


def relink(users: list[Path], folder: Path) -> None:
    """Writes libMLIR and libLLVM to `folder`, for the programs and libraries in `users`."""
    system = Path(read("llvm-config-22", "--libdir").strip())
    version = read("llvm-config-22", "--version").rpartition(".")[0]
    mlir, llvm = (folder / f"lib{name}.so.{version}" for name in ("MLIR", "LLVM"))
    link(mlir, sorted(system.glob("libMLIR*.a")), "", users, system / llvm.name)

    source, replacements = folder / "replacements.c", folder / "replacements.o"
    source.write_text(write_replacements(list_symbols([system / llvm.name], "--defined-only")))
    read("clang-22", "-c", "-O2", "-fPIC", "-ffunction-sections", source, "-o", replacements)
    archives = sorted(system.glob("libLLVM*.a"))
    link(llvm, archives, f"LLVM_{version}", [*users, mlir], replacements, "-lz", "-lzstd")

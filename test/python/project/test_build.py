"""The build keeps each library's headers private, and makes the compiler with no CUDA or MPI."""

import json
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

from driver import BUILD, ROOT, read_setting

COMPILERS = [
    f"-D{name}={read_setting(name)}" for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER")
]
TWO_LIBRARIES = {
    "CMakeLists.txt": """cmake_minimum_required(VERSION 3.25)
        project(Two C CXX)
        include(cmake/DiecastTargets.cmake)
        add_subdirectory(lib/Base)
        add_subdirectory(lib/User)""",
    "include/diecast/Public.h": "",
    "lib/Base/CMakeLists.txt": "diecast_add_library(Base Base.cpp)",
    "lib/Base/Base.cpp": '#include "Private.h"',
    "lib/Base/Private.h": "",
    "lib/User/CMakeLists.txt": "diecast_add_library(User User.cpp LINK Base)",
}


def call(*line):
    done = subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, " ".join(done.stdout.split())


def read_commands(build):
    entries = json.loads((build / "compile_commands.json").read_text())
    return [(Path(entry["file"]), entry["command"]) for entry in entries]


@pytest.mark.parametrize(
    ("header", "refusal"),
    [
        ("diecast/Public.h", None),
        ("Private.h", "'Private.h' file not found"),
        ("Base/Private.h", "'Base/Private.h' file not found"),
        ("../Base/Private.h", "which leaves its library"),
        ("diecast/../../lib/Base/Private.h", "which leaves its library"),
    ],
)
def test_another_librarys_private_header_is_refused(tmp_path, header, refusal):
    shutil.copytree(ROOT / "cmake", tmp_path / "cmake")
    for name, text in {**TWO_LIBRARIES, "lib/User/User.cpp": f'#include "{header}"'}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    status, output = call("cmake", "-GNinja", tmp_path, "-B", tmp_path / "build", *COMPILERS)
    assert status == 0, output
    status, output = call("ninja", "-C", tmp_path / "build")
    assert (status == 0) == (refusal is None), output
    assert (refusal or "libUser.a") in output


def test_no_library_has_anothers_folder_on_its_include_path():
    folders = [
        (source, Path(folder))
        for source, command in read_commands(BUILD)
        for folder in re.findall(r" (?:-I|-isystem )(\S+)", command)
        if source.is_relative_to(ROOT / "lib") and Path(folder).is_relative_to(ROOT / "lib")
    ]
    assert len(folders) > 100
    assert [pair for pair in folders if not pair[0].is_relative_to(pair[1])] == []
    assert ROOT / "lib" not in {folder for _, folder in folders}


def test_the_compiler_alone_needs_no_header_of_cuda_or_mpi(tmp_path):
    includes = runpy.run_path(str(ROOT / "tools/scripts/tidy.py"))["read_includes"](BUILD)
    headers = {f for files in includes.values() for f in files if f.name in ("cuda.h", "mpi.h")}
    assert {header.name for header in headers} == {"cuda.h", "mpi.h"}

    # In a mount namespace, those headers are empty.
    hide = "".join(f"mount --bind /dev/null '{header}'\n" for header in headers) + 'exec "$@"'
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    configure = ["cmake", "-GNinja", ROOT, "-B", tmp_path, "-DDIECAST_BUILD_RUNTIME=OFF"]
    status, output = call(*unshare, "sh", "-ec", hide, "-", *configure, *COMPILERS)
    assert status == 0, output
    assert "Linking CXX executable bin/diecast-opt" in call("ninja", "-n", "-C", tmp_path)[1]

    commands = read_commands(tmp_path)
    assert ROOT / "tools/diecast-opt/Main.cpp" in dict(commands)
    for source, command in commands:
        folders = re.findall(r" (?:-I|-isystem )(\S+)", command)
        assert not {header.parent for header in headers} & set(map(Path, folders)), source
        # The full build has compiled the same sources, and knows what each includes.
        if not source.is_relative_to(tmp_path):
            assert source in includes[source]
            assert not includes[source] & headers, source

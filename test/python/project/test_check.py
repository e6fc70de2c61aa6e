"""`tools/dev check` leaves out only what no change reaches, and `coverage` misses no report."""

import importlib
import subprocess

import pytest

from driver import ROOT


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools/scripts")
    return importlib.import_module


def call(folder, line):
    subprocess.run(["sh", "-ec", line], cwd=folder, check=True)


COMMIT = "git add . && git -c user.name=t -c user.email=t@localhost commit --no-gpg-sign -qm Change"
INCLUDES = {
    "a.cpp": ["a.h"],
    "b.cpp": ["a.h", "build/generated/passes/Passes.h.inc"],
    "c.cpp": [],
    "new.cpp": [],
}
EVERY = " ".join(INCLUDES)


@pytest.mark.parametrize(
    ("change", "reached"),
    [
        ("echo > README.md", ""),
        ("echo > c.cpp", "c.cpp"),
        ("echo > c.cpp && git add c.cpp", "c.cpp"),
        (f"echo > c.cpp && {COMMIT}", "c.cpp"),
        (f"git checkout -qb untracked && echo > c.cpp && {COMMIT}", "c.cpp"),
        ("git remote remove origin && echo > c.cpp", "c.cpp"),
        ("echo > new.cpp", "new.cpp"),
        ("echo > a.h", "a.cpp b.cpp"),
        ("echo > include/passes/Passes.td", "b.cpp"),
        ("sed -i 's/c.cpp/c.cpp new.cpp/' CMakeLists.txt", "c.cpp new.cpp"),
        ("echo 'add_definitions(-DX)' >> CMakeLists.txt", EVERY),
        ("echo > include/.clang-tidy", EVERY),
    ],
)
def test_changes_reach_their_sources(script, tmp_path, change, reached):
    files = "a.h a.cpp b.cpp c.cpp include/passes/Passes.td"
    cmake = r"printf 'add_library(x a.cpp b.cpp\n  c.cpp)\n' > CMakeLists.txt"
    call(tmp_path, "git init -q origin && mkdir -p origin/include/passes")
    call(tmp_path / "origin", f"touch {files} && {cmake} && {COMMIT} && git clone -q . ../clone")
    call(root := tmp_path / "clone", change)
    includes = {root / k: {root / name for name in [k, *v]} for k, v in INCLUDES.items()}
    found = script("changes").Changes(root).select(includes, root / "build")
    assert sorted(file.name for file in found) == reached.split()


LINKS = """
rule C_EXECUTABLE_LINKER__any
  command = cc $in $flags -o $out
rule C_SHARED_LIBRARY_LINKER__any
  command = cc -shared $in -o $out
build libMLIR.so: C_SHARED_LIBRARY_LINKER__any main.c
build helper: C_EXECUTABLE_LINKER__any main.c
build PlainTests: C_EXECUTABLE_LINKER__any main.c
mlir = -Wl,--no-as-needed,-rpath,'$$ORIGIN' -L. -lMLIR
build compiler: C_EXECUTABLE_LINKER__any main.c || libMLIR.so
  flags = $mlir
build PassTests: C_EXECUTABLE_LINKER__any main.c || libMLIR.so
  flags = $mlir
"""


def test_a_unit_test_runs_again_once_anything_that_it_may_use_changes(script, tmp_path):
    (tmp_path / "build.ninja").write_text(LINKS)
    call(tmp_path, "echo 'int main() {}' > main.c && ninja && mkdir -p test/Inputs test/unit")

    def find_marks():
        script("tidy").hash_file.cache_clear()
        return script("unit_tests").find_marks(tmp_path, tmp_path)

    for file, expected in {
        "test/unit/Some.cpp": set(),
        "PlainTests": {"PlainTests"},
        "compiler": {"PassTests"},
        "helper": {"PassTests", "PlainTests"},
        "test/Inputs/sample": {"PassTests", "PlainTests"},
    }.items():
        before = find_marks()
        call(tmp_path, f"echo >> {file}")
        assert {name for name, mark in find_marks().items() if mark != before[name]} == expected


def test_a_failed_stage_and_a_skip_with_no_excuse_fail(script, tmp_path):
    def count(cases, status=0):
        (tmp_path / "report").write_text(f"<testsuite>{cases}</testsuite>")
        line = ["sh", "-c", f'cp {tmp_path}/report "${{0#*=}}"; exit {status}']
        with (tmp_path / "log").open("w") as out:
            return script("check").run_tests(out, *line, report_flag="to")

    skip = '<testcase/><testcase><skipped message="{}"/></testcase>'.format
    assert count(skip("no GPU")) == {"passed": 1, "skipped": 1}
    assert count(skip("Test not selected (--filter)")) == {"passed": 1}
    assert count(skip("too slow")) == count("<testcase/>", status=1) == {"passed": 1, "failed": 1}
    assert count("") == {"failed": 1}


def test_coverage_names_the_reports_that_never_ran(script, tmp_path):
    (tmp_path / "Pass.cpp").write_text(
        "if (bad)\n"
        "  return op.emitOpError();\n"
        "return good ? success() : failure();\n"
        "emitError(loc); // not emitWarning(loc)\n"
    )
    counts = [(1, 1, 5), (2, 3, 0), (2, 26, 5), (3, 27, 0), (3, 36, 5), (4, 16, 0)]
    file = {"filename": tmp_path / "Pass.cpp", "segments": [(*each, True) for each in counts]}
    assert [line for line, _ in script("line_coverage").find_unrun_reports(file)] == [2, 3]

"""Giving clang-tidy several files at once hides no finding, and makes up none."""

import json
import runpy
import shutil
import sys

import pytest

from driver import ROOT

Tidy = runpy.run_path(str(ROOT / "tools/scripts/tidy.py"))["Tidy"]
HEADER = "#pragma once\nnamespace library {\nint get();\n} // namespace library\n"
USED = "using library::get;\nint first() { return get(); }"


@pytest.mark.parametrize(
    ("texts", "finding"),
    [
        (["static int get();", "int second();", "static float get();"], None),
        ([" static int get();", "int second();", " static float get();"], None),
        (["int First();", "int second();", "int third();"], "0.cpp:2:5: error: invalid case"),
        (
            ["int first();", '#include "lib/bad.h"', "int third();"],
            "bad.h:1:5: error: invalid case",
        ),
        (["int first();", "int second();", "int Third();"], "2.cpp:2:5: error: invalid case"),
        ([USED, "using library::get;"], "1.cpp:2:16: error: using decl 'get' is unused"),
    ],
)
def test_batches(tmp_path, monkeypatch, capsys, texts, finding):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CMAKE_BUILD_PARALLEL_LEVEL", "1")
    shutil.copy(ROOT / ".clang-tidy", tmp_path)
    (tmp_path / "build.ninja").touch()
    (tmp_path / "library.h").write_text(HEADER)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/bad.h").write_text("int Bad();\n")
    files = [tmp_path / f"{index}.cpp" for index in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(f'#include "library.h"\n{text}\n')
    commands = [{"directory": "/", "file": str(f), "command": f"clang++ -c {f}"} for f in files]
    (tmp_path / "compile_commands.json").write_text(json.dumps(commands))

    assert Tidy(tmp_path, tmp_path, sys.stdout).check_all(files) == (finding is None)
    assert (finding or "files to check") in capsys.readouterr().out

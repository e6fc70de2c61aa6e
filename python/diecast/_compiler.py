"""Runs the compiler in a process of its own, and turns its messages into Python's."""

import gc
import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from diecast import _commands, _paths
from diecast._session import Session
from diecast._temporary import temporary_folder
from diecast.errors import CompileError

Policy = str | os.PathLike[str] | Mapping[str, Any]

# A diagnostic of the compiler, with its notes and excerpts.
_DIAGNOSTIC = re.compile(r"^(?=\S.*?: (?:error|warning): )", re.MULTILINE)
_SEVERITY = re.compile(r"(?:diecast: |(\S.*?: ))(error|warning): ")


def _anchor(policy: Any) -> Any:
    """A file's name that holds in any folder. A preset's stays, as does what is no name."""
    if isinstance(policy, list | tuple):
        return [_anchor(each) for each in policy]
    if not isinstance(policy, str | os.PathLike):
        return policy
    name = os.fspath(policy)
    return str(Path(name).absolute()) if Path(name).is_file() or {".", "/"} & set(name) else name


def _spell(value: object) -> str:
    if not isinstance(value, torch.dtype):
        raise CompileError(f"expected strings, numbers and lists in a policy, found {value!r}")
    return str(value)


def policy_options(policy: Policy | None, folder: Path) -> list[str]:
    if isinstance(policy, Mapping):
        anchored = {key: _anchor(v) if key == "extends" else v for key, v in policy.items()}
        text = json.dumps(anchored, indent=1, ensure_ascii=False, default=_spell)
        (folder / "policy").write_text(text, encoding="utf-8")
        return ["--policy=policy"]
    if not isinstance(policy, str | os.PathLike | None):
        raise CompileError(
            f"expected a file, a preset or a dict as the policy, found {type(policy).__name__}"
        )
    return [] if policy is None else [f"--policy={_anchor(policy)}"]


def cache_options() -> list[str]:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folder = os.environ.get("DIECAST_CACHE_DIR", f"{caches}/diecast/artifacts")
    return [f"--cache={Path(folder).absolute()}"] if folder else []


def run_compiler(folder: Path, arguments: list[str]) -> list[str]:
    """Runs `diecast` in `folder`, and returns the warnings."""
    environment = _commands.environment()
    # With this, all ranks but the first would keep their warnings to themselves.
    environment.pop("OMPI_COMM_WORLD_RANK", None)
    done = subprocess.run(
        [_paths.find("bin/diecast"), *arguments],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    messages: dict[str, list[str]] = {"error": [], "warning": []}
    for text in filter(None, map(str.strip, _DIAGNOSTIC.split(done.stderr))):
        if match := _SEVERITY.match(text):
            messages[match[2]].append((match[1] or "") + text[match.end() :])
        else:
            messages["error" if done.returncode else "warning"].append(text)
    if done.returncode:
        silent = f"the compiler ended with status {done.returncode}"
        raise CompileError("\n".join(messages["error"]) or silent)
    return messages["warning"]


def _read(path: Path) -> bytes | None:
    """A pipe has nothing to read a second time."""
    return path.read_bytes() if path.is_file() else None


class Compiler:
    """Compiles the exports of one model, all under the same policy."""

    def __init__(
        self, policy: Policy | None, target: str, simulate: bool, gather: str, threads: int | None
    ) -> None:
        with temporary_folder() as folder:
            self._options = [*policy_options(policy, folder), f"--target={target}"]
            self._text = _read(folder / "policy")
        self._options += ["--ptx-only"] if simulate else []
        self._simulate, self._gather, self._threads = simulate, gather, threads or 0
        self._files: dict[Path, bytes | None] = {}
        """The policy's, as they were first read."""
        self._given: set[str] = set()

    def open(self, folder: Path, options: list[str]) -> tuple[Session, list[str]]:
        """A session of the export in `folder`, and the warnings that no earlier export drew."""
        for path, content in self._files.items():
            if content is None or _read(path) != content:
                raise CompileError(f"the policy '{path}' has changed; compile the model again")
        if self._text is not None:
            (folder / "policy").write_bytes(self._text)
        # Names are relative, so that every rank builds the same artifact, and the cache finds it.
        command = ["compile", "model.mlir", "-o", "artifact", "--policy-files=files"]
        messages = run_compiler(folder, [*command, *self._options, *cache_options(), *options])
        paths = map(Path, os.fsdecode((folder / "files").read_bytes()).split("\0"))
        self._files = {x: _read(x) for x in paths if x.is_absolute() and folder not in x.parents}
        if self._simulate:
            # The simulator serves one session, and a module that nobody uses may still hold it.
            gc.collect()
        files = [*(folder / "artifact").iterdir()]
        session = Session(files, self._gather, self._threads, self._simulate)
        messages = [message for message in messages if message not in self._given]
        self._given.update(messages)
        return session, messages

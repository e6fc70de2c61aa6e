"""Records which module and which source functions each traced op came from."""

import contextlib
import functools
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch

_TORCH = Path(torch.__file__).parent
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in (\S+)$', re.MULTILINE)


@functools.cache
def is_model_code(filename: str) -> bool:
    """Whether a frame belongs to the model, not to the machinery that calls or traces it."""
    path = Path(filename)
    if path.is_relative_to(_TORCH):
        return path.is_relative_to(_TORCH / "nn") and path.name != "module.py"
    return not (
        path.is_relative_to(Path(__file__).parent)
        or filename.startswith("<eval_with_key>")
        or filename == contextlib.__file__
    )


def model_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    """The frames of the model in a stack that passes through torch.export."""
    inside = str(_TORCH / "export")
    entry = max((i for i, f in enumerate(stack) if f.filename.startswith(inside)), default=0)
    frames = [frame for frame in stack[entry:] if is_model_code(frame.filename)]
    return traceback.StackSummary.from_list(frames)


@contextlib.contextmanager
def recording_functions() -> Iterator[None]:
    """Makes the tracer keep every frame of the model; by default it keeps only `forward`."""
    with mock.patch.object(
        torch.fx.proxy.TracerBase, "_filter_traceback_frames", lambda _, stack: model_frames(stack)
    ):
        yield


@functools.cache
def _is_torchs(filename: str) -> bool:
    return Path(filename).is_relative_to(_TORCH)


def strip_root(path: str, root: str) -> str:
    """A path relative to the submodule `root`, which is itself "."."""
    return "." if path in ("", root) else path.removeprefix(f"{root}.")


@dataclass(frozen=True)
class Origin:
    module: str
    functions: tuple[str, ...]
    line: str | None

    @staticmethod
    def of(node: torch.fx.Node, root: str) -> "Origin":
        modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        frames = [
            frame
            for frame in _FRAME.findall(node.meta.get("stack_trace") or "")
            if is_model_code(frame[0])
        ]
        functions = dict.fromkeys(name for _, _, name in frames if name.isidentifier())
        # The user's own line says more than the line of the torch.nn layer that it calls.
        own = [frame for frame in frames if not _is_torchs(frame[0])] or frames
        return Origin(
            strip_root(modules[-1] if modules else "", root),
            tuple(functions) or ("forward",),
            f"{own[-1][0]}:{own[-1][1]}" if own else None,
        )

    def describe(self) -> str:
        module = "the root module" if self.module == "." else f"module '{self.module}'"
        return f"{module} ({self.line})" if self.line else module

"""Records which module and which source functions each traced op came from."""

import contextlib
import functools
import inspect
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.traceback import preserve_node_meta, set_stack_trace

_TORCH = Path(torch.__file__).parent
_EXPORT = str(_TORCH / "export")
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
    entry = max((i for i, f in enumerate(stack) if f.filename.startswith(_EXPORT)), default=0)
    frames = [frame for frame in stack[entry:] if is_model_code(frame.filename)]
    return traceback.StackSummary.from_list(frames)


class _Framing(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if inspect.isfunction(func) and is_model_code(func.__code__.co_filename):
            # The ops of a function of torch.nn come back here, with its frames.
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        if not (frames := _describe_frames()):
            return func(*args, **kwargs)
        set_stack_trace(frames)
        try:
            return func(*args, **kwargs)
        finally:
            set_stack_trace([])


@contextlib.contextmanager
def recording_functions() -> Iterator[None]:
    """Gives each traced op every frame of the model; by default it gets only those of `forward`."""
    with preserve_node_meta(), _Framing():
        yield


def _describe_frames() -> list[str]:
    """The model's running frames, as a traceback has them."""
    lines = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        code = frame.f_code
        if code.co_filename.startswith(_EXPORT):
            break
        if is_model_code(code.co_filename):
            lines.append(f'  File "{code.co_filename}", line {line}, in {code.co_name}\n')
    return lines[::-1]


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

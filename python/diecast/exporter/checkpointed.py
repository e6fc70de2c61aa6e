"""Notes in a traced graph which ops ran under `torch.utils.checkpoint`."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.traceback import annotate
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

_KEY = "diecast.checkpoint"


class Checkpoints(torch.overrides.TorchFunctionMode):
    """Numbers the outermost checkpoints of one call.

    Models import that function by its name, so only the stack tells that it is running.
    """

    def __init__(self) -> None:
        super().__init__()
        self._outside = self._list_frames()
        self._numbers: dict[FrameType, int] = {}
        self._made: list[dict[int, torch.Tensor]] = []
        """For each reentrant checkpoint that is running, the tensors that it has computed."""
        self._inner: dict[int, torch.Tensor] = {}
        """Those that a finished one did not return, and which so have no gradient."""

    @staticmethod
    def _list_frames() -> list[FrameType]:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame:
            if frame.f_code is _CODES[0] or frame.f_code is _CODES[1]:
                frames.append(frame)
            frame = frame.f_back
        return frames

    def _cut(self, tree: Any) -> Any:
        return pytree.tree_map(lambda x: x.detach() if id(x) in self._inner else x, tree)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in ("__get__", "__set__"):
            return func(*args)
        args, kwargs = self._cut((args, kwargs or {})) if self._inner else (args, kwargs or {})
        frames = [frame for frame in self._list_frames() if frame not in self._outside]
        if not frames:
            return func(*args, **kwargs)
        with annotate({_KEY: self._numbers.setdefault(frames[-1], len(self._numbers))}):
            result = func(*args, **kwargs)
        if self._made:
            given = {*map(id, pytree.tree_leaves((args, kwargs)))}
            made = filter(torch.is_tensor, pytree.tree_leaves(result))
            self._made[-1] |= {id(x): x for x in made if id(x) not in given and x.requires_grad}
        return result

    def run_reentrant(self, function: Callable[..., Any], _preserves: bool, *args: Any) -> Any:
        """`CheckpointFunction.apply`. Only the tensors that it returns directly have gradients."""
        self._made.append({})
        try:
            result = function(*args)
        finally:
            made = self._made.pop()
        for x in result if isinstance(result, tuple) else [result]:
            if made.pop(id(x), None) is not None and self._made:
                self._made[-1][id(x)] = x
        self._inner |= made
        return result


_CODES = inspect.unwrap(checkpoint).__code__, Checkpoints.run_reentrant.__code__


def find_checkpoints(program: ExportedProgram) -> list[list[Node]]:
    """The nodes of each checkpoint."""
    regions: dict[int, list[Node]] = {}
    for node in program.graph.nodes:
        number = node.meta.get("custom", {}).get(_KEY)
        if number is not None and node.op == "call_function":
            regions.setdefault(number, []).append(node)
    return [*regions.values()]

"""Keeps torch.compile's Python tracer away from the code that it cannot follow."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """Where a model's code runs eagerly after a graph break, Dynamo tries to compile each function
    that it calls. This exempts one and its callees, and unlike `torch.compiler.disable` adds no
    time to a call."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def avoid_super(func: Any) -> Any:
    """Dynamo cannot follow a mode into this method of a tensor, which calls `super()`."""
    return torch.unflatten if func is torch.Tensor.unflatten else func

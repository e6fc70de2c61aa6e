"""How a session's masters and their gradients appear to PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from diecast._session import Master, Session
from diecast.compiled.aliasing import check_unshared


def is_sharded(value: object) -> bool:
    """Whether it is a DTensor. Importing that class takes a second."""
    return torch.is_tensor(value) and hasattr(value, "device_mesh")


def get_local(tensor: Any) -> torch.Tensor:
    return tensor.detach().to_local() if is_sharded(tensor) else tensor  # type: ignore[no-any-return]


def gather_whole(tensor: Any) -> torch.Tensor:
    """Every rank must call it."""
    return tensor.detach().full_tensor() if is_sharded(tensor) else tensor  # type: ignore[no-any-return]


class Layout:
    """That of a single rank, whose parameters are the masters themselves."""

    def __init__(self, masters: Sequence[Master]) -> None:
        self.masters = masters

    def make_parameters(self) -> list[torch.nn.Parameter]:
        return [torch.nn.Parameter(master.data) for master in self.masters]

    def adopt(self, parameters: Sequence[torch.Tensor]) -> None:
        """Gives the masters values that were assigned, as by `p.data = x`. Collective."""
        for master, parameter in zip(self.masters, parameters, strict=True):
            if not parameter.is_set_to(master.data) and parameter.numel():
                check_unshared(master.names[0], master.data, parameter)
                master.data.copy_(parameter.detach().clone())
                parameter.data = master.data

    def publish(self, parameters: Sequence[torch.Tensor]) -> None:
        """Shows the parameters what was written to the masters since `adopt`. Collective."""

    def follow(self, others: Sequence[Master], have_changed: bool) -> bool:
        """Copies another session's masters if they have changed, and tells if so. Collective."""
        for master, other in self._match(others) if have_changed else ():
            master.data.copy_(other.data)
        return have_changed

    def _match(self, others: Sequence[Master]) -> list[tuple[Master, Master]]:
        by_name = {other.names[0]: other for other in others}
        return [(master, by_name[master.names[0]]) for master in self.masters]

    def present(self, results: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Makes the masters' gradients, among `results`, fit the parameters. Collective."""
        return results

    def on_any_rank(self, flags: list[bool]) -> list[bool]:
        """Collective."""
        return flags

    def holds_own_rows(self, master: Master, tensor: Any) -> bool:
        """Whether a DTensor is laid out as the master's parameter is."""
        return False

    def may_be_rows(self, master: Master, tensor: torch.Tensor) -> bool:
        """Whether a plain tensor has a shape that the master has on one of several ranks.

        Ranks must agree on that, since only whole tensors are loaded by the runtime.
        """
        return False

    def adapt_hook(self, hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`hook` expects a whole gradient."""
        return hook


def find_layout(session: Session) -> Layout:
    """Every rank must call it."""
    masters, stats = session.masters(), session.stats()
    if stats["ranks"] == 1 or not masters:
        return Layout(masters)
    from diecast.ranks.shards import Shards

    return Shards(masters, stats["rank"], stats["ranks"])

"""Saves a compiled module, with the first rank as the one that writes."""

from collections.abc import Mapping
from pathlib import Path

from diecast._interface import Interface
from diecast._session import Session
from diecast.compiled.calls import describe_call
from diecast.compiled.folder import write_folder


def describe_module(interface: Interface, keys: Mapping[str, object]) -> dict[str, object]:
    # A list, since the order of tied keys counts, and tools that rewrite JSON may sort an object.
    return {"call": describe_call(interface), "keys": [*keys.items()], "answers": interface.answers}


def save_module(
    folder: Path,
    session: Session,
    interface: Interface,
    has_weights: bool,
    modes: Mapping[str, bool],
) -> None:
    """Returns on each rank once the folder is whole, or else raises on each."""
    module = describe_module(interface, session.keys) | {"modes": modes}
    all_know = False

    def write_weights(path: Path | None) -> None:
        nonlocal all_know
        all_know = True
        # The first rank may have failed to make the folder.
        session.share_fault(None)
        session.save_weights(path)
        all_know = False

    try:
        if session.stats()["rank"] == 0:
            write_folder(folder, module, session.artifact, write_weights if has_weights else None)
        elif has_weights:
            write_weights(None)
    except Exception as error:
        if not all_know:
            session.share_fault(str(error))
        raise
    session.share_fault(None)

"""Notes which settings of a transformers config a model reads while it is traced."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

# Libraries set these while they train, generate or save, and no result depends on them.
_IDLE = ("use_cache", "dtype", "_attn_implementation", "_experts_implementation", "__")


@contextlib.contextmanager
def noting_settings() -> Iterator[set[str]]:
    """Yields their names, whichever of the model's configs has them."""
    names: set[str] = set()
    module = sys.modules.get("transformers.configuration_utils")
    if module is None:
        yield names
        return
    base = module.PretrainedConfig
    read = base.__getattribute__

    def note(config: Any, name: str) -> Any:
        if not name.startswith(_IDLE) and not callable(getattr(type(config), name, None)):
            names.add(type(config).attribute_map.get(name, name))
        return read(config, name)

    with mock.patch.object(base, "__getattribute__", note):
        yield names

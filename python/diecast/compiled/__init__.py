"""Parts of the module that `diecast.compile` returns."""

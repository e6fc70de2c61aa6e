"""Runs PyTorch's own samples of every op through Diecast. `tools/dev opinfo` is the command."""

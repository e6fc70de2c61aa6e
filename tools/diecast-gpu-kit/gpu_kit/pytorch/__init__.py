"""The steps that use the Python API beside PyTorch, and their models."""

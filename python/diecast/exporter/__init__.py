"""Turns a PyTorch module into upstream MLIR and a file of weights."""

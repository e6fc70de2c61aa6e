"""The part of the GPU kit that runs on the machine with the GPU."""

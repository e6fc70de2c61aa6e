"""Makes a compiled module one rank of a job, as `torch.distributed` knows it."""

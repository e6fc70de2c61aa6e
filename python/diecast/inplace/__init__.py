"""`diecast.apply`: a policy applied to a model's own parameters."""

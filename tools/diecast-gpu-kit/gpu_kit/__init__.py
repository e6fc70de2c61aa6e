"""The part of the GPU kit that runs on the machine with the GPU."""

# The least compute capability of each target.
TARGETS = {80: "sm_80", 86: "sm_86", 89: "sm_89", 90: "sm_90a", 100: "sm_100", 120: "sm_120"}

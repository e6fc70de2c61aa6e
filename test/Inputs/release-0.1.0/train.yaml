version: 1
rules:
  - {"kind": "weight", "gather": "mxfp8", "compute": "bf16"}

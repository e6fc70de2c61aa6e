version: 1
rules:
  - {"kind": "weight", "storage": "fp8_e4m3:channel", "compute": "bf16"}
  - {"kind": "embedding", "storage": "bf16"}

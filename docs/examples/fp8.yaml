# Weights in fp8 with one scale per output channel, computed in bf16. The output head stays as it is.
version: 1
rules:
  - {kind: weight, storage: "fp8_e4m3:channel", compute: bf16}
  - {module: lm_head, skip: true, optional: true}

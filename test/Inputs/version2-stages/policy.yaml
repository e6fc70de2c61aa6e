version: 1
rules:
  - {kind: weight, compute: fp16, gather: mxfp8, group: matrices, reshard: false}
  - {module: attn.o, output: fp32}
  - {module: norm, compute: fp32}
  - {function: rotate, math: fp32}

# A policy of version 1, frozen: every later release must read it alike.
version: 1
rules:
  - &wide {name: "*", storage: fp32, optional: true}
  - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16, overflow: error}
  - {module: "re:^f", output: fp32}
  - {<<: *wide, name: fc.bias, compute: fp16, gather: fp16, reduce: bf16, wire: fp16, frozen: true}

version: 1
rules:
  - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16}

# Weights and embeddings in fp8 with one scale per output channel, computed in bf16.
version: 1
rules:
  - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16}

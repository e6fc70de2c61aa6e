# Scaled fp8 for weights and embeddings, with bf16 compute. Norms, biases, buffers and routers stay
# as the graph has them.
version: 1
rules:
  - {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16, optional: true}

  # A small error in a router's scores sends a token to another expert.
  - {class: ["*Router", "*Mo[eE]*Gate", "*TopKGating"], skip: true, optional: true}
  - {module: ["{,*.}gate", "{,*.}router"], skip: true, optional: true}

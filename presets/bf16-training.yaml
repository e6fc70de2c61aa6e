# Mixed precision: fp32 masters and gradient sums, with bf16 gathers and contractions. Norms compute
# as the graph has them, and routers in fp32.
version: 1
rules:
  - {module: "*", storage: fp32, reduce: fp32, optional: true}
  - {kind: [weight, embedding, bias], compute: bf16, wire: bf16, optional: true}

  # `compute` widens a router's contraction, and `math` the ops that turn its scores into weights.
  - class: ["*Router", "*Mo[eE]*Gate", "*TopKGating"]
    <<: &router {compute: fp32, math: fp32, wire: fp32, optional: true}
  - module: ["{,*.}gate", "{,*.}router"]
    <<: *router

# bf16 compute with an fp32 head, routers and RoPE, where a trainer and an inference engine drift
# apart most. Storage is left to the graph, or to an earlier preset: `extends: [bf16-training, rl]`.
version: 1
rules:
  - {kind: [weight, embedding, bias], compute: bf16, optional: true}

  # The head sets no storage, which a tied embedding would share.
  - module: ["{,*.}lm_head", "{,*.}predictions.decoder", "{embed,proj}_out", head, output, score,
             classifier]
    compute: fp32
    wire: fp32
    optional: true

  # `compute` widens a router's contraction, and `math` the ops that turn its scores into weights.
  - class: ["*Router", "*Mo[eE]*Gate", "*TopKGating"]
    <<: &router {storage: fp32, compute: fp32, math: fp32, wire: fp32, optional: true}
  - module: ["{,*.}gate", "{,*.}router"]
    <<: *router

  # The module makes the angles, and the function rotates by them.
  - {class: "*Rotary*Embed*", math: fp32, optional: true}
  - {function: ["*apply_rotary*", "*apply_*rope*"], math: fp32, optional: true}

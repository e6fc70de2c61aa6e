# Wan's transformer: bf16 compute, with the tensors that diffusers keeps in fp32, and fp32 RoPE. Other
# storage is left to the graph, or to an earlier preset: `extends: [fp8-inference, wan]`.
version: 1
rules:
  - {kind: [weight, bias], compute: bf16, optional: true}

  - module: ["{,*.}time_embedder", "{,*.}norm[123]"]
    <<: &wide {storage: fp32, compute: fp32, wire: fp32, optional: true}
  - name: "{,*.}scale_shift_table"
    <<: *wide

  - {function: apply_rotary_emb, math: fp32, optional: true}

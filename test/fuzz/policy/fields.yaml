version: 1
extends: [fp8-inference, rl]
rules:
  - &fp8 {kind: [weight, embedding], storage: "fp8_e4m3:channel", compute: bf16}
  - {<<: *fp8, module: 're:layers\.\d+', storage: mxfp8, overflow: error}
  - {module: lm_head, output: fp32, gather: "fp8_e5m2:block", reshard: false}
  - {class: "*{Norm,Rotary}", skip: true, unit: false}
  - {function: "forw?rd", math: fp32}
  - name: ["*.attn.[qo].weight", embed.weight] # a comment
    wire: torch.float16
    reduce: bf16
    frozen: yes
    group: "{block}.attn"
    optional: true

# Layerwise casting as diffusers does it. A model's own lists are in the policy that the exporter
# writes: `extends: [diffusers, out/policy.yaml]` has both.
version: 1
extends: accelerate
rules:
  - module: ["re:pos_embed", "re:patch_embed", "re:norm", "re:^proj_in$", "re:^proj_out$"]
    skip: true
    optional: true

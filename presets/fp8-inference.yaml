# Scaled fp8 for weights, with bf16 compute. Embeddings, output heads, norms, biases, buffers and
# routers stay as the graph has them.
version: 1
rules:
  - {kind: weight, storage: "fp8_e4m3:channel", compute: bf16, optional: true}

  # An error in a head goes straight into the logits. The first rule finds any head that is tied.
  - {kind: embedding, skip: true, optional: true}
  - module: ["{,*.}{lm_head,embed_out,vocab_projector,qa_outputs}", "{,*.}predictions.decoder",
             "{,base_model.model.}{proj_out,head,output,score,classifier,logits_dense,unembed}"]
    skip: true
    optional: true

  # A small error in a router's scores sends a token to another expert.
  - {class: ["*Router", "*Mo[eE]*Gate", "*TopKGating"], skip: true, optional: true}
  - {module: ["{,*.}gate", "{,*.}router"], skip: true, optional: true}

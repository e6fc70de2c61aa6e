# Layerwise casting as accelerate does it: unscaled fp8 for Linear and Conv modules, biases included.
version: 1
rules:
  - class: [Linear, "Conv[123]d", "ConvTranspose[123]d"]
    storage: fp8_e4m3
    optional: true

// RUN: diecast-opt %s --split-input-file --diecast-import --verify-diagnostics

// expected-error @+1 {{result 0 is the gradient of 'wieght', but no parameter has that name; did you mean 'weight'?}}
func.func @f(%w: tensor<2xf32> {diecast.param = "weight", diecast.aliases = ["tied"]}) -> (tensor<2xf32> {diecast.grad = "wieght"}) {
  return %w : tensor<2xf32>
}

// -----

// expected-error @+1 {{only a diecast.param of f32, bf16 or f16 can be trained}}
func.func @f(%w: tensor<2xf32> {diecast.buffer = "mask"}) -> (tensor<2xf32> {diecast.grad = "mask"}) {
  return %w : tensor<2xf32>
}

// -----

// expected-error @+1 {{in the shape of 'tensor<2xf32>', found 'tensor<3xf32>'}}
func.func @f(%w: tensor<2xf32> {diecast.param = "weight", diecast.aliases = ["tied"]}, %x: tensor<3xf32>) -> (tensor<3xf32> {diecast.grad = "weight"}) {
  return %x : tensor<3xf32>
}

// -----

// expected-error @+1 {{it cannot also be a diecast.output}}
func.func @f(%w: tensor<2xf32> {diecast.param = "weight", diecast.aliases = ["tied"]}) -> (tensor<2xf32> {diecast.grad = "weight", diecast.output = "y"}) {
  return %w : tensor<2xf32>
}

// -----

// expected-error @+1 {{which has one already; return the sum over its uses}}
func.func @f(%w: tensor<2xf32> {diecast.param = "weight", diecast.aliases = ["tied"]}) -> (tensor<2xf32> {diecast.grad = "weight"}, tensor<2xf32> {diecast.grad = "tied"}) {
  return %w, %w : tensor<2xf32>, tensor<2xf32>
}

// -----

// expected-error @+1 {{found the output name 'grad.weight' twice}}
func.func @f(%w: tensor<2xf32> {diecast.param = "weight", diecast.aliases = ["tied"]}) -> (tensor<2xf32> {diecast.output = "grad.weight"}, tensor<2xf32> {diecast.grad = "tied"}) {
  return %w, %w : tensor<2xf32>, tensor<2xf32>
}

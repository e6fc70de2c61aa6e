// RUN: diecast-opt %s --split-input-file --diecast-import=entry=a,b --verify-diagnostics

// expected-error @+1 {{found no function 'b'; choose one of a, c with --entry}}
module {
  func.func @a() { return }
  func.func private @b()
  func.func @c() { return }
}

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%w: tensor<2xf32> {diecast.param = "w"}) { return }
// expected-error @+1 {{functions 'a' and 'b' share 'w', so expected the same type, found 'tensor<2xf32>' and 'tensor<2xbf16>'}}
func.func @b(%w: tensor<2xbf16> {diecast.param = "w"}) { return }

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%w: tensor<2xf32> {diecast.param = "w"}) { return }
// expected-error @+1 {{expected the same kind, found a parameter and a buffer}}
func.func @b(%w: tensor<2xf32> {diecast.buffer = "w"}) { return }

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%w: tensor<2xf32> {diecast.param = "w", diecast.aliases = ["v"]}) { return }
// expected-error @+1 {{share 'w', so expected the same name and aliases, found [w, v] and [w]}}
func.func @b(%w: tensor<2xf32> {diecast.param = "w"}) { return }

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%w: tensor<2xf32> {diecast.param = "w", diecast.aliases = ["v"]}) { return }
// expected-error @+1 {{share 'v', so expected the same name and aliases, found [w, v] and [v]}}
func.func @b(%w: tensor<2xf32> {diecast.param = "v"}) { return }

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%m: tensor<2xi1> {diecast.buffer = "m", diecast.value = dense<true> : tensor<2xi1>}) { return }
// expected-error @+1 {{expected the same diecast.value, found one and another}}
func.func @b(%m: tensor<2xi1> {diecast.buffer = "m", diecast.value = dense<[true, false]> : tensor<2xi1>}) { return }

// -----

// expected-note @+1 {{the first is here}}
func.func @a(%m: tensor<2xi1> {diecast.buffer = "m"}) { return }
// expected-error @+1 {{expected the same diecast.value, found none and one}}
func.func @b(%m: tensor<2xi1> {diecast.buffer = "m", diecast.value = dense<true> : tensor<2xi1>}) { return }

// -----

diecast.param @w : tensor<2xf32> channels [] storage<bf16> gather<bf16> reduce<fp32> wire<bf16>
// expected-note @+1 {{the first is here}}
func.func @compiled(%w: !diecast.stored<2, bf16> {diecast.param = @w}) attributes {diecast.stage = "diecast-shard"} { return }
// expected-error @+1 {{functions 'compiled' and 'a' share 'w', so expected the same type, found 'tensor<2xf32>' and 'tensor<3xf32>'}}
func.func @a(%w: tensor<3xf32> {diecast.param = "w"}) { return }
func.func @b() { return }

// -----

// expected-error @+1 {{expected a diecast.param "w" that matches 'tensor<2xf32>'}}
func.func @imported(%w: tensor<2xf32> {diecast.param = "w"}) attributes {diecast.stage = "diecast-import"} { return }
func.func @a() { return }
func.func @b() { return }

// -----

diecast.param @w : tensor<2xf32> channels []
// expected-error @+1 {{expected a diecast.param "w" that matches 'tensor<3xf32>'}}
func.func @a(%w: tensor<3xf32> {diecast.param = "w"}) { return }
func.func @b() { return }

// -----

func.func @a() { return }
// expected-error @+1 {{the signature of entry function 'b' will change, so only entries that are compiled with it can call it}}
func.func @b() { return }
func.func @host() {
  // expected-note @+1 {{it is used here}}
  call @b() : () -> ()
  return
}

// -----

// expected-error @+1 {{expected upstream IR, but this IR comes from diecast-fuse}}
func.func @compiled() attributes {diecast.stage = "diecast-fuse"} { return }
func.func @a() {
  call @compiled() : () -> ()
  return
}
func.func @b() { return }

// -----

func.func @a() {
  // expected-note @+1 {{it is used here}}
  call @b() : () -> ()
  return
}
// expected-error @+1 {{can call it, and not by recursion}}
func.func @b() {
  call @a() : () -> ()
  return
}

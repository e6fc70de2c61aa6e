// RUN: diecast-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// Any spelling of a format prints as its name, and `per` only where a channel
// is not a row.

// CHECK: @spellings(!diecast.stored<8x4, bf16>, !diecast.stored<8x4, fp8_e4m3:channel>, !diecast.stored<[], fp8_e5m2:tensor>)
func.func private @spellings(!diecast.stored<8x4, bfloat16>,
    !diecast.stored<8x4, f8E4M3FN:Channel per 1x4>, !diecast.stored<[], e5m2:tensor>)

// CHECK: @groups(!diecast.stored<8x4, fp8_e4m3:channel per 8x1, shard>, !diecast.stored<300x40, fp8_e4m3:block>, !diecast.stored<64x64, mxfp8:floor per 32x1>)
func.func private @groups(!diecast.stored<8x4, fp8_e4m3:channel per 8x1, shard>,
    !diecast.stored<300x40, fp8_e4m3:block per 128x40>, !diecast.stored<64x64, mxfp8:floor per 32x1>)

// CHECK: @attribute() attributes {format = #diecast.format<fp8_e4m3fnuz:block>}
func.func private @attribute() attributes {format = #diecast.format<e4m3fnuz:block>}

// -----

// A dtype that is no format, and one that is only ever a plane of one.
// expected-error @+1 {{expected a format such as bf16 or fp8_e4m3:channel, found 'int8'}}
func.func private @f(!diecast.stored<8, int8>)

// -----

// expected-error @+1 {{expected a format such as bf16 or fp8_e4m3:channel, found 'e8m0'}}
func.func private @f() attributes {format = #diecast.format<e8m0>}

// -----

// expected-error @+1 {{expected valid keyword}}
func.func private @f(!diecast.stored<8, mxfp8:32>)

// -----

// expected-error @+1 {{expected static shape}}
func.func private @f(!diecast.stored<?x4, bf16>)

// -----

// expected-error @+1 {{expected ']'}}
func.func private @f(!diecast.stored<8x4, mxfp8 per [1, 4]>)

// -----

// expected-error @+1 {{expected 'shard'}}
func.func private @f(!diecast.stored<8x4, bf16, whole>)

// -----

// expected-error @+1 {{expected 2 scale extents for mxfp8, found 1}}
func.func private @f(!diecast.stored<8x4, mxfp8 per 4>)

// -----

// expected-error @+1 {{a scale of fp8_e4m3:channel cannot cover 2 of 8 values}}
func.func private @f(!diecast.stored<8x4, fp8_e4m3:channel per 2x4>)

// -----

// expected-error @+1 {{a scale of fp8_e4m3:tensor cannot cover 1 of 8 values}}
func.func private @f(!diecast.stored<8x4, fp8_e4m3:tensor per 1x4>)

// -----

// expected-error @+1 {{a scale of fp8_e4m3:block cannot cover 0 of 8 values}}
func.func private @f(!diecast.stored<8x4, fp8_e4m3:block per 0x4>)

// -----

// expected-error @+1 {{a scalar has no rows to shard}}
func.func private @f(!diecast.stored<[], fp32, shard>)

// Compiles the AVX-512 microkernels with the real instructions.

#include "diecast/Kernels/Backend.h"

#include <immintrin.h>

#pragma clang attribute push(                                                  \
    [[gnu::target("avx512bf16,avx512vbmi,avx512bw,avx512dq,avx512vl")]],       \
    apply_to = function)

#include "simd/Avx512Bf16.h"

#pragma clang attribute pop

constinit const diecast::cpu::Backend diecast::cpu::avx512Bf16Backend =
    avx512Engines;

/* The choice between vector code and its portable twin. Both always give the same result. */
#pragma once

#include "base/common.h"

enum simd { SIMD_PORTABLE, SIMD_AVX2, SIMD_NEON };

#if defined(__x86_64__)
#include <immintrin.h>
#define HAVE_AVX2 1
#define TARGET_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define HAVE_NEON 1
#endif

/* The best that this CPU has. */
static inline enum simd simd_best(void)
{
#if defined(HAVE_AVX2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2") ? SIMD_AVX2 : SIMD_PORTABLE;
#elif defined(HAVE_NEON)
    return SIMD_NEON;
#else
    return SIMD_PORTABLE;
#endif
}

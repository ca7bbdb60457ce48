/* Three intrinsics that SIMDe takes many steps for, or computes lane by lane. Where it runs on AVX2, each is written
   out in its place. q31_multiply takes a positive mantissa. */
#ifndef __AVX2__
INLINE int32x4_t multiply_add_long(int32x4_t total, int16x4_t a, int16x4_t b) { return vmlal_s16(total, a, b); }
INLINE int32x4_t q31_multiply(int32x4_t sums, int32x4_t mantissa) { return vqrdmulhq_s32(sums, mantissa); }
INLINE int32x4_t shifted_right(int32x4_t values, int32x4_t by) { return vshlq_s32(values, vnegq_s32(by)); }
#else
#include <immintrin.h>

INLINE __m128i between_zeros(int16x4_t lanes) { return _mm_cvtepu16_epi32(_mm_loadl_epi64((const __m128i *)&lanes)); }

INLINE int32x4_t multiply_add_long(int32x4_t total, int16x4_t a, int16x4_t b) {
    return vaddq_s32(total, (int32x4_t)_mm_madd_epi16(between_zeros(a), between_zeros(b)));
}

INLINE int32x4_t q31_multiply(int32x4_t sums, int32x4_t mantissa) {
    __m128i a = (__m128i)sums, b = (__m128i)mantissa, half = _mm_set1_epi64x(1 << 30);
    __m128i even = _mm_add_epi64(_mm_mul_epi32(a, b), half);
    __m128i odd = _mm_add_epi64(_mm_mul_epi32(_mm_srli_epi64(a, 32), _mm_srli_epi64(b, 32)), half);
    return (int32x4_t)_mm_blend_epi32(_mm_srli_epi64(even, 31), _mm_slli_epi64(odd, 1), 0xA);
}

INLINE int32x4_t shifted_right(int32x4_t values, int32x4_t by) { return (int32x4_t)_mm_srav_epi32((__m128i)values, (__m128i)by); }
#endif

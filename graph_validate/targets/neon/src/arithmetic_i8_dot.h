/* 8-bit GEMM with four products for each lane, of weights that are centred on zero. Armv8.2's SDOT takes inputs that
   are centred too. In its place x86-64 has VNNI, which takes them without a sign. */
typedef int8_t operand;
typedef int32_t sum;
typedef int8x16_t operands;
typedef int32x4_t vector;
#define DEPTH_STEP 4
#define TILE_ROWS 6
#define TILE_VECTORS MOST_TILE_VECTORS
#define CENTRES_WEIGHTS

INLINE operands load_operands(const operand *from) { return vld1q_s8(from); }
INLINE operands splat_operand(const operand *from) { return vreinterpretq_s8_s32(splat_word(from)); }

#if defined(__AVXVNNI__) || (defined(__AVX512VNNI__) && defined(__AVX512VL__))
#define INPUT_MIDDLE 128
INLINE vector multiply_add(vector total, operands w, operands x) { return (vector)_mm_dpbusd_epi32((__m128i)total, (__m128i)x, (__m128i)w); }
#else
#define INPUT_MIDDLE 0
INLINE vector multiply_add(vector total, operands w, operands x) { return vdotq_s32(total, w, x); }
#endif

#include "plan.h"
#include "values_code.h"
#include "requantise_32.h"

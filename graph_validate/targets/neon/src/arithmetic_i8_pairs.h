/* 8-bit GEMM without dot-product instructions: two products for each lane. A product of an input less its offset
   (255 at most) and a weight centred on zero (128 at most) fits 16 bits; the sum of two does not, so they are added
   while they are widened. */
typedef int16_t operand;
typedef int32_t sum;
typedef int16x8_t operands;
typedef int32x4_t vector;
#define DEPTH_STEP 2
#define TILE_ROWS 5
#define TILE_VECTORS 2
#define CENTRES_WEIGHTS

INLINE operands load_operands(const operand *from) { return vld1q_s16(from); }
INLINE operands splat_operand(const operand *from) { return vreinterpretq_s16_s32(splat_word(from)); }
INLINE vector multiply_add(vector total, operands a, operands b) { return vpadalq_s16(total, vmulq_s16(a, b)); }

#include "plan.h"
#include "values_code.h"
#include "requantise_32.h"

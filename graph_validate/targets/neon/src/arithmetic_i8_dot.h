/* 8-bit GEMM with SDOT (Armv8.2): four products for each lane, of codes centred on zero. */
typedef int8_t operand;
typedef int32_t sum;
typedef int8x16_t operands;
typedef int32x4_t vector;
#define DEPTH_STEP 4
#define TILE_ROWS 8
#define CENTRES_INPUT
#define CENTRES_WEIGHTS

INLINE operands load_operands(const operand *from) { return vld1q_s8(from); }
INLINE operands splat_operand(const operand *from) { return vreinterpretq_s8_s32(splat_word(from)); }
INLINE vector multiply_add(vector total, operands a, operands b) { return vdotq_s32(total, a, b); }

#include "plan.h"
#include "values_code.h"
#include "requantise_32.h"

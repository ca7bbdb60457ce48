/* 8-bit codes less their offsets, one product for each lane: for direct and depthwise. */
typedef int16_t operand;
typedef int32_t sum;
typedef int16x4_t operands;
typedef int32x4_t vector;
#define DEPTH_STEP 1

INLINE operands load_operands(const operand *from) { return vld1_s16(from); }
INLINE vector multiply_add(vector total, operands a, operands b) { return multiply_add_long(total, a, b); }

#include "plan.h"
#include "values_code.h"
#include "requantise_32.h"

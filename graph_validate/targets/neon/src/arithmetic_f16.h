/* Real half-precision sums (Armv8.2). */
typedef float16_t operand;
typedef float16_t sum;
typedef float16x4_t operands;
typedef float16x4_t vector;
#define DEPTH_STEP 1
#define TILE_ROWS 6
#define TILE_VECTORS 2

INLINE operands load_operands(const operand *from) { return vld1_f16(from); }
INLINE operands splat_operand(const operand *from) { return vld1_dup_f16(from); }
INLINE vector multiply_add(vector total, operands a, operands b) { return vfma_f16(total, a, b); }
INLINE vector load_sums(const sum *from) { return vld1_f16(from); }
INLINE void store_sums(sum *to, vector sums) { vst1_f16(to, sums); }
INLINE float32x4_t as_f32(vector sums) { return vcvt_f32_f16(sums); }

#include "plan.h"
#include "values_float.h"

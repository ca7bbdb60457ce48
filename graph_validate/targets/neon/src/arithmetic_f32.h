/* f32 sums, for f32, f16 and bf16 tensors. */
typedef float operand;
typedef float sum;
typedef float32x4_t operands;
typedef float32x4_t vector;
#define DEPTH_STEP 1
#define TILE_ROWS 6
#define TILE_VECTORS MOST_TILE_VECTORS
#define HAS_WINOGRAD

INLINE operands load_operands(const operand *from) { return vld1q_f32(from); }
INLINE operands splat_operand(const operand *from) { return vld1q_dup_f32(from); }
INLINE vector multiply_add(vector total, operands a, operands b) { return vfmaq_f32(total, a, b); }
INLINE vector load_sums(const sum *from) { return vld1q_f32(from); }
INLINE void store_sums(sum *to, vector sums) { vst1q_f32(to, sums); }
INLINE float32x4_t as_f32(vector sums) { return sums; }

#include "plan.h"
#include "values_float.h"

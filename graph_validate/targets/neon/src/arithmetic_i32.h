/* 64-bit sums: for 16-bit codes, and for 8-bit layers whose offsets or depth are too much for 32 bits. */
typedef int32_t operand;
typedef int64_t sum;
typedef struct {
    int32x2_t low, high;
} operands;
typedef struct {
    int64x2_t low, high;
} vector;
#define DEPTH_STEP 1
#define TILE_ROWS 3
#define TILE_VECTORS 2

INLINE operands load_operands(const operand *from) { return (operands){vld1_s32(from), vld1_s32(from + 2)}; }
INLINE operands splat_operand(const operand *from) { return (operands){vld1_dup_s32(from), vld1_dup_s32(from)}; }
INLINE vector multiply_add(vector total, operands a, operands b) {
    return (vector){vmlal_s32(total.low, a.low, b.low), vmlal_s32(total.high, a.high, b.high)};
}

#include "plan.h"
#include "values_code.h"
#include "requantise_64.h"

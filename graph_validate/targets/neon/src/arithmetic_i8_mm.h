/* 8-bit GEMM with SMMLA (Armv8.6), which multiplies two rows by two columns of eight codes that are centred on zero. */
typedef int8_t operand;
typedef int32_t sum;
typedef int8x16_t operands;
typedef int32x4_t vector;
#define DEPTH_STEP 8
#define TILE_ROWS 8
#define TILE_VECTORS 2
#define INPUT_MIDDLE 0
#define CENTRES_WEIGHTS
#define MULTIPLIES_MATRICES

/* Four outputs of the upper or the lower row, from two neighbouring results. */
INLINE vector row_of(const vector *squares, size_t lower) {
    int64x2_t left = vreinterpretq_s64_s32(squares[0]), right = vreinterpretq_s64_s32(squares[1]);
    return vreinterpretq_s32_s64(lower ? vzip2q_s64(left, right) : vzip1q_s64(left, right));
}

#include "plan.h"
#include "values_code.h"
#include "requantise_32.h"

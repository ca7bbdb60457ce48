/* A small matrix product, in register tiles of TILE_ROWS rows by two vectors. */
#define TILE_ROWS 4

typedef float32x4_t pair[2];

/* sums[row] += lines[row][k * step] * factors[k], over `depth` k. `rows` is a constant at each call. */
INLINE void multiply_tile(const float *const *lines, int rows, size_t step, int depth, const pair *factors, pair *sums) {
    pair tile[TILE_ROWS];
    UNROLLED for (int at = 0; at < 2 * rows; at++) tile[at / 2][at % 2] = sums[at / 2][at % 2];
    for (int k = 0; k < depth; k++)
        UNROLLED for (int at = 0; at < 2 * rows; at++)
            tile[at / 2][at % 2] = vfmaq_f32(tile[at / 2][at % 2], factors[k][at % 2], vld1q_dup_f32(lines[at / 2] + k * step));
    UNROLLED for (int at = 0; at < 2 * rows; at++) sums[at / 2][at % 2] = tile[at / 2][at % 2];
}

SHARED void multiply(const float *const *lines, int rows, size_t step, int depth, const pair *factors, pair *sums) {
    int row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS) multiply_tile(lines + row, TILE_ROWS, step, depth, factors, sums + row);
    for (; row < rows; row++) multiply_tile(lines + row, 1, step, depth, factors, sums + row);
}

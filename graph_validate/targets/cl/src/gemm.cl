/* Convolution as a matrix product of windows and packed filters. A work-item keeps a tile of TILE_ROWS pixels by
   LANES output channels in registers. `packed` is [group][panel][tap][input][lane]. */

/* The compiler unrolls before it inlines, so the bound is not `rows`: the sums would end up in memory. */
#define FOR_EACH_ROW UNROLLED for (int row = 0; row < TILE_ROWS; row++) if (row < rows)

/* `rows` is a constant at each call. Rows past the last pixel repeat it, and are not stored. */
INLINE void gemm_tile(WEIGHTED_PARAMETERS, int rows) {
    int item = get_global_id(0), tiles = (p->out_pixels + rows - 1) / rows;
    int pixel = item % tiles * rows, panel = item / tiles;
    int group = panel / p->group_panels, column = panel % p->group_panels * LANES;
    int channel = group * p->group_outputs + column;
    __global const operand *w = packed + panel * l->weights_height * p->stretches * p->stretch * LANES;
    __global const operand *windows[TILE_ROWS];
    sum16 sums[TILE_ROWS];
    __global const operand *first = staged + window_at(l, p, pixel) + group * p->group_step;
    FOR_EACH_ROW {
        if (pixel % l->out_width + row < l->out_width) windows[row] = first + row * l->stride_x * p->pixel_step; /* no division */
        else windows[row] = staged + window_at(l, p, min(pixel + row, p->out_pixels - 1)) + group * p->group_step;
        sums[row] = vload16(0, starts + channel);
    }
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < p->stretches; kx++)
            for (size_t at = tap_offset(l, p, ky, kx), end = at + p->stretch; at < end; at++, w += LANES) {
                sum16 weights = as_sums(LOAD(operand, w));
                FOR_EACH_ROW sums[row] += weights * (sum)windows[row][at];
            }
    FOR_EACH_ROW
        if (pixel + row < p->out_pixels) FINISH(pixel + row, channel, p->group_outputs - column, sums[row]);
}

__kernel void gemm(WEIGHTED_PARAMETERS) {
    if (get_global_id(0) >= items) return;
    if (p->tile_rows == 1)
        gemm_tile(l, p, staged, packed, starts, rescalings, output, items, 1);
    else
        gemm_tile(l, p, staged, packed, starts, rescalings, output, items, TILE_ROWS);
}

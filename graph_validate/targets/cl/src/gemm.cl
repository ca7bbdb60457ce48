/* Convolution as a matrix product of windows and packed filters. A work-item keeps a tile of TILE_ROWS pixels by
   TILE_PANELS panels of LANES output channels in registers. `packed` is [group][panel][tap][input][lane]. */

/* The compiler unrolls before it inlines, so the bound is not `rows`: the sums would end up in memory. */
#define FOR_EACH_ROW UNROLLED for (int row = 0; row < TILE_ROWS; row++) if (row < rows)
#define FOR_EACH_PANEL UNROLLED for (int panel = 0; panel < TILE_PANELS; panel++)

/* `rows` is a constant at each call. Rows and panels past the last one repeat it, and are not stored. */
INLINE void gemm_tile(WEIGHTED_PARAMETERS, int rows) {
    int item = get_global_id(0), tiles = (p->out_pixels + rows - 1) / rows;
    int pixel = item % tiles * rows, strip = item / tiles, strips = (p->group_panels + TILE_PANELS - 1) / TILE_PANELS;
    int group = strip / strips, first_panel = strip % strips * TILE_PANELS, columns[TILE_PANELS];
    __global const operand *first = staged + window_at(l, p, pixel) + group * p->group_step;
    __global const operand *windows[TILE_ROWS], *w[TILE_PANELS];
    sum16 sums[TILE_ROWS][TILE_PANELS];
    FOR_EACH_PANEL {
        columns[panel] = min(first_panel + panel, p->group_panels - 1) * LANES;
        w[panel] = packed + (group * p->group_panels * LANES + columns[panel]) * l->weights_height * p->stretches * p->stretch;
        FOR_EACH_ROW sums[row][panel] = vload16(0, starts + group * p->group_outputs + columns[panel]);
    }
    FOR_EACH_ROW {
        if (pixel % l->out_width + row < l->out_width) windows[row] = first + row * l->stride_x * p->pixel_step; /* no division */
        else windows[row] = staged + window_at(l, p, min(pixel + row, p->out_pixels - 1)) + group * p->group_step;
    }
#ifdef DOTS
    if (WEIGHTS_REST) FOR_EACH_ROW {
        int own = correction(l, p, windows[row]);
        FOR_EACH_PANEL sums[row][panel] -= own;
    }
#endif
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < p->stretches; kx++)
            for (size_t at = tap_offset(l, p, ky, kx), end = at + p->stretch; at < end; at++)
                FOR_EACH_PANEL {
                    operand16 weights = LOAD(operand, w[panel]);
                    FOR_EACH_ROW sums[row][panel] = MULTIPLY_ADD(sums[row][panel], weights, windows[row][at]);
                    w[panel] += LANES;
                }
    FOR_EACH_ROW FOR_EACH_PANEL
        if (pixel + row < p->out_pixels && first_panel + panel < p->group_panels)
            FINISH(pixel + row, group * p->group_outputs + columns[panel], p->group_outputs - columns[panel], sums[row][panel]);
}

__kernel void gemm(WEIGHTED_PARAMETERS) {
    if (get_global_id(0) >= items) return;
    if (p->tile_rows == 1)
        gemm_tile(l, p, staged, packed, starts, rescalings, output, items, 1);
    else
        gemm_tile(l, p, staged, packed, starts, rescalings, output, items, TILE_ROWS);
}

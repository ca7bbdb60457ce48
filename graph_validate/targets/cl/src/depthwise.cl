/* Depthwise convolution. A work-item computes TILE_WIDTH pixels of a row, LANES channels at a time. Staging has
   repeated each input channel by the depth multiplier, so lane meets lane. Lanes past the last channel read the next
   pixel, and are not stored. `packed` is [channel / LANES][tap][lane]. */

/* Any window. Outputs past the end of the row repeat its last one. */
INLINE void gemv_tile(__constant gv_layer *l, __constant gv_plan *p, __global const operand *window, int count,
                      __global const operand *w, sum16 *sums) {
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < l->weights_width; kx++, w += LANES)
            UNROLLED for (int i = 0; i < TILE_WIDTH; i++) {
                int at = tap_offset(l, p, ky, kx) + min(i, count - 1) * l->stride_x * p->pixel_step;
                sums[i] += as_sums(LOAD(operand, w)) * as_sums(LOAD(operand, window + at));
            }
}

/* 3x3 with a constant stride: each column is loaded once, and serves every output whose window holds it. */
INLINE void tile_3x3(__constant gv_plan *p, __global const operand *window, int stride, __global const operand *w,
                     sum16 *sums) {
    UNROLLED for (int ky = 0; ky < 3; ky++)
        UNROLLED for (int column = 0; column < 2 * TILE_WIDTH + 1; column++) {
            if (column > (TILE_WIDTH - 1) * stride + 2) continue; /* not the loop's bound, which must be a literal to unroll */
            sum16 x = as_sums(LOAD(operand, window + ky * (size_t)p->row_step + column * (size_t)p->pixel_step));
            UNROLLED for (int i = 0; i < TILE_WIDTH; i++) {
                int kx = column - i * stride;
                if (kx >= 0 && kx < 3) sums[i] += as_sums(LOAD(operand, w + (3 * ky + kx) * LANES)) * x;
            }
        }
}

/* `stride` is that of tile_3x3, or 0 for gemv_tile. */
INLINE void depthwise_tile(WEIGHTED_PARAMETERS, int stride) {
    int item = get_global_id(0), width = l->out_width, channels = l->out_channels, taps = l->weights_height * l->weights_width;
    int across = (width + TILE_WIDTH - 1) / TILE_WIDTH, x = item % across * TILE_WIDTH, row = item / across;
    __global const operand *window = staged + window_of(l, p, row / l->out_height, row % l->out_height, x);
    for (int channel = 0; channel < channels; channel += LANES) {
        sum16 sums[TILE_WIDTH];
        UNROLLED for (int i = 0; i < TILE_WIDTH; i++) sums[i] = vload16(0, starts + channel);
        if (stride)
            tile_3x3(p, window + channel, stride, packed + channel * taps, sums);
        else
            gemv_tile(l, p, window + channel, width - x, packed + channel * taps, sums);
        stored16 done[TILE_WIDTH]; /* all before any is stored, so that their multipliers are loaded once */
        UNROLLED for (int i = 0; i < TILE_WIDTH; i++) done[i] = finished(l, rescalings, channel, sums[i]);
        UNROLLED for (int i = 0; i < TILE_WIDTH; i++)
            if (x + i < width) store_values(l, output, row * width + x + i, channel, channels - channel, done[i]);
    }
}

#ifdef METHOD_gemv
__kernel void gemv(WEIGHTED_PARAMETERS) {
    if (get_global_id(0) < items) depthwise_tile(l, p, staged, packed, starts, rescalings, output, items, 0);
}
#else
__kernel void optimized3x3(WEIGHTED_PARAMETERS) {
    if (get_global_id(0) >= items) return;
    if (l->stride_x == 1)
        depthwise_tile(l, p, staged, packed, starts, rescalings, output, items, 1);
    else
        depthwise_tile(l, p, staged, packed, starts, rescalings, output, items, 2);
}
#endif

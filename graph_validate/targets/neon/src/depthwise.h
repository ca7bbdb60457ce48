/* Depthwise convolution, with vectors along the channels. Staging has repeated each input channel by the depth
   multiplier, so lane meets lane. Lanes past the last channel read the next pixel, and are not stored. */
#define TILE_WIDTH 4

/* [channel / 4][tap][channel % 4] */
static void pack_depthwise(plan *p) {
    size_t size = round_up(p->l.out_channels, 4) * p->taps * sizeof(operand);
    p->packed = memset(scratch("packed-weights", size), 0, size);
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++)
        for (size_t tap = 0; tap < p->taps; tap++)
            p->packed[(output / 4 * p->taps + tap) * 4 + output % 4] = weight_at(p, weight_index(p, output, tap, 0));
}

/* Any window. Outputs past the end of the row repeat its last one. */
INLINE void gemv_tile(const plan *p, const operand *window, size_t count, const operand *w, vector *sums) {
    for (size_t ky = 0; ky < (size_t)p->l.weights_height; ky++)
        for (size_t kx = 0; kx < (size_t)p->l.weights_width; kx++, w += 4)
            UNROLLED for (size_t i = 0; i < TILE_WIDTH; i++) {
                const operand *x = window + tap_offset(p, ky, kx) + lesser(i, count - 1) * p->l.stride_x * p->pixel_step;
                sums[i] = multiply_add(sums[i], load_operands(w), load_operands(x));
            }
}

/* 3x3 with a constant stride: each column is loaded once, and serves every output whose window holds it. */
INLINE void tile_3x3(const plan *p, const operand *window, size_t stride, const operand *w, vector *sums) {
    UNROLLED for (size_t ky = 0; ky < 3; ky++) {
        operands taps[3] = {load_operands(w + 12 * ky), load_operands(w + 12 * ky + 4), load_operands(w + 12 * ky + 8)};
        UNROLLED for (size_t column = 0; column < (TILE_WIDTH - 1) * stride + 3; column++) {
            operands x = load_operands(window + ky * p->row_step + column * p->pixel_step);
            UNROLLED for (size_t i = 0; i < TILE_WIDTH; i++)
                if (column - i * stride < 3) sums[i] = multiply_add(sums[i], taps[column - i * stride], x);
        }
    }
}

/* One row of the output. `stride` is that of tile_3x3, or 0 for gemv_tile. */
INLINE void depthwise_row(const plan *p, size_t row, size_t stride) {
    size_t width = p->l.out_width, channels = p->l.out_channels;
    const operand *first = window_of(p, row / p->l.out_height, row % p->l.out_height, 0);
    for (size_t x = 0; x < width; x += TILE_WIDTH)
        for (size_t channel = 0; channel < channels; channel += 4) {
            const operand *window = first + x * p->l.stride_x * p->pixel_step + channel;
            vector sums[TILE_WIDTH];
            UNROLLED for (size_t i = 0; i < TILE_WIDTH; i++) sums[i] = load_sums(p->starts + channel);
            if (stride)
                tile_3x3(p, window, stride, p->packed + channel * p->taps, sums);
            else
                gemv_tile(p, window, width - x, p->packed + channel * p->taps, sums);
            results done[TILE_WIDTH]; /* all before any is stored, so that their multipliers are loaded once */
            UNROLLED for (size_t i = 0; i < TILE_WIDTH; i++) done[i] = finished(p, channel, sums[i]);
            UNROLLED for (size_t i = 0; i < TILE_WIDTH; i++)
                if (x + i < width) store_results(p, row * width + x + i, channel, channels - channel, done[i]);
        }
}

static void depthwise_task(const void *context, size_t row) {
    const plan own = *(const plan *)context, *p = &own; /* a copy that no store to the output can alias */
    if (p->l.method == GV_GEMV)
        depthwise_row(p, row, 0);
    else if (p->l.stride_x == 1)
        depthwise_row(p, row, 1);
    else
        depthwise_row(p, row, 2);
}

static void run_depthwise(const plan *p) {
    parallel_for(p->l.threads, (size_t)p->l.batch * p->l.out_height, depthwise_task, p);
}

/* Winograd F(2x2, 3x3): 16 products give four outputs, where a window at a time takes 36. Each transform is a rule
   for one line of a tile, applied down the columns and then along the rows. */
static void transform_filter_line(const float *g, size_t step, float *to, size_t to_step) {
    to[0] = g[0];
    to[to_step] = (g[0] + g[step] + g[2 * step]) / 2;
    to[2 * to_step] = (g[0] - g[step] + g[2 * step]) / 2;
    to[3 * to_step] = g[2 * step];
}

INLINE void transform_input_line(float32x4_t *d, size_t step) {
    float32x4_t d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    d[0] = vsubq_f32(d0, d2);
    d[step] = vaddq_f32(d1, d2);
    d[2 * step] = vsubq_f32(d2, d1);
    d[3 * step] = vsubq_f32(d1, d3);
}

INLINE void transform_output_line(float32x4_t *m, size_t step) {
    m[0] = vaddq_f32(vaddq_f32(m[0], m[step]), m[2 * step]);
    m[step] = vsubq_f32(vsubq_f32(m[step], m[2 * step]), m[3 * step]);
}

static size_t group_vectors(const plan *p) { return round_up(p->group_outputs, 4) / 4; }

/* [group][column / 4][input][place in the tile][column % 4] */
static void pack_winograd(plan *p) {
    size_t size = p->l.groups * group_vectors(p) * p->group_inputs * 64 * sizeof(float);
    p->packed = memset(scratch("packed-weights", size), 0, size);
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++)
        for (size_t input = 0; input < p->group_inputs; input++) {
            size_t column = output % p->group_outputs, block = output / p->group_outputs * group_vectors(p) + column / 4;
            float filter[9], half_done[12], *to = p->packed + (block * p->group_inputs + input) * 64 + column % 4;
            for (size_t tap = 0; tap < 9; tap++) filter[tap] = weight_at(p, weight_index(p, output, tap, input));
            for (size_t x = 0; x < 3; x++) transform_filter_line(filter + x, 3, half_done + x, 3);
            for (size_t y = 0; y < 4; y++) transform_filter_line(half_done + 3 * y, 1, to + 16 * y, 4);
        }
}

static void multiply_transformed(const plan *p, const float *window, const float *w, float32x4_t *sums) {
    for (size_t first = 0; first < p->group_inputs; first += 4) {
        float32x4_t tile[16];
        float transformed[16][4];
        UNROLLED for (size_t at = 0; at < 16; at++) tile[at] = vld1q_f32(window + tap_offset(p, at / 4, at % 4) + first);
        UNROLLED for (size_t x = 0; x < 4; x++) transform_input_line(tile + x, 4);
        UNROLLED for (size_t y = 0; y < 4; y++) transform_input_line(tile + 4 * y, 1);
        UNROLLED for (size_t at = 0; at < 16; at++) vst1q_f32(transformed[at], tile[at]);
        for (size_t lane = 0; lane < lesser(p->group_inputs - first, 4); lane++, w += 64)
            UNROLLED for (size_t at = 0; at < 16; at++)
                sums[at] = vfmaq_f32(sums[at], vld1q_f32(w + 4 * at), vld1q_dup_f32(&transformed[at][lane]));
    }
}

static void winograd_task(const void *context, size_t index) {
    const plan *p = context;
    size_t height = p->l.out_height, width = p->l.out_width, across = (width + 1) / 2, down = (height + 1) / 2;
    size_t x = index % across * 2, y = index / across % down * 2, image = index / across / down;
    for (size_t block = 0; block < p->l.groups * group_vectors(p); block++) {
        size_t group = block / group_vectors(p), column = block % group_vectors(p) * 4;
        size_t channel = group * p->group_outputs + column;
        float32x4_t sums[16];
        for (size_t at = 0; at < 16; at++) sums[at] = vdupq_n_f32(0);
        multiply_transformed(p, window_of(p, image, y, x) + group * p->group_step, p->packed + block * p->group_inputs * 64, sums);
        for (size_t line = 0; line < 4; line++) transform_output_line(sums + line, 4);
        for (size_t dy = 0; dy < lesser(height - y, 2); dy++) {
            transform_output_line(sums + 4 * dy, 1);
            for (size_t dx = 0; dx < lesser(width - x, 2); dx++)
                finish(p, (image * height + y + dy) * width + x + dx, channel, p->group_outputs - column,
                       vaddq_f32(sums[4 * dy + dx], load_sums(p->starts + channel)));
        }
    }
}

static void run_winograd(const plan *p) {
    size_t tiles = (size_t)p->l.batch * ((p->l.out_height + 1) / 2) * ((p->l.out_width + 1) / 2);
    parallel_for(p->l.threads, tiles, winograd_task, p);
}

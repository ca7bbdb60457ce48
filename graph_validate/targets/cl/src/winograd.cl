/* Winograd F(2x2, 3x3): 16 products give four outputs, where a window at a time takes 36. Each transform is a rule
   for one line of a tile, applied down the columns and then along the rows. */
INLINE void transform_filter_line(const float16 *g, int step, float16 *to, int to_step) {
    to[0] = g[0];
    to[to_step] = (g[0] + g[step] + g[2 * step]) * 0.5f;
    to[2 * to_step] = (g[0] - g[step] + g[2 * step]) * 0.5f;
    to[3 * to_step] = g[2 * step];
}

/* [panel][tap][input][lane] becomes [panel][input][place in the tile][lane]. A work-item is one input of a panel. */
__kernel void transform_filters(__constant gv_plan *p, __global const float *panels, __global float *packed, int items) {
    int item = get_global_id(0), panel = item / p->group_inputs, input = item % p->group_inputs;
    if (item >= items) return;
    float16 filter[9], half_done[12], done[16];
    for (int tap = 0; tap < 9; tap++) filter[tap] = vload16((panel * 9 + tap) * p->group_inputs + input, panels);
    for (int x = 0; x < 3; x++) transform_filter_line(filter + x, 3, half_done + x, 3);
    for (int y = 0; y < 4; y++) transform_filter_line(half_done + 3 * y, 1, done + 4 * y, 1);
    for (int at = 0; at < 16; at++) vstore16(done[at], item * 16 + at, packed);
}

INLINE void transform_input_line(float *d, int step) {
    float d0 = d[0], d1 = d[step], d2 = d[2 * step], d3 = d[3 * step];
    d[0] = d0 - d2;
    d[step] = d1 + d2;
    d[2 * step] = d2 - d1;
    d[3 * step] = d1 - d3;
}

INLINE void transform_output_line(float16 *m, int step) {
    m[0] = m[0] + m[step] + m[2 * step];
    m[step] = m[step] - m[2 * step] - m[3 * step];
}

/* A work-item computes 2x2 pixels by LANES channels. */
__kernel void winograd(WEIGHTED_PARAMETERS) {
    int item = get_global_id(0), across = (l->out_width + 1) / 2, down = (l->out_height + 1) / 2;
    if (item >= items) return;
    int tile = item % (l->batch * down * across), panel = item / (l->batch * down * across);
    int x = tile % across * 2, y = tile / across % down * 2, image = tile / across / down;
    int group = panel / p->group_panels, column = panel % p->group_panels * LANES;
    int channel = group * p->group_outputs + column;
    __global const float *window = staged + window_of(l, p, image, y, x) + group * p->group_step;
    float16 sums[16];
    UNROLLED for (int at = 0; at < 16; at++) sums[at] = 0;
    for (int input = 0; input < p->group_inputs; input++) {
        float d[16];
        UNROLLED for (int at = 0; at < 16; at++) d[at] = window[tap_offset(l, p, at / 4, at % 4) + input];
        UNROLLED for (int line = 0; line < 4; line++) transform_input_line(d + line, 4);
        UNROLLED for (int line = 0; line < 4; line++) transform_input_line(d + 4 * line, 1);
        UNROLLED for (int at = 0; at < 16; at++) sums[at] += vload16((panel * p->group_inputs + input) * 16 + at, packed) * d[at];
    }
    for (int line = 0; line < 4; line++) transform_output_line(sums + line, 4);
    for (int dy = 0; dy < min(l->out_height - y, 2); dy++) {
        transform_output_line(sums + 4 * dy, 1);
        for (int dx = 0; dx < min(l->out_width - x, 2); dx++)
            FINISH((image * l->out_height + y + dy) * l->out_width + x + dx, channel, p->group_outputs - column,
                   sums[4 * dy + dx] + vload16(0, starts + channel));
    }
}

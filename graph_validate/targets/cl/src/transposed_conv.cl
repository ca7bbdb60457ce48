/* A work-item is LANES channels of one output pixel, which gathers the inputs that reach it. */
static long bias_code(__constant gv_transposed_conv *p, TENSOR bias, int channel) {
    return p->input.type == GV_QSYMM16 ? ((__global const long *)bias)[channel] : ((__global const int *)bias)[channel];
}

__kernel void transposed_conv(__constant gv_transposed_conv *p, TENSOR input, TENSOR weights, TENSOR bias,
                              __global const float *multipliers, __global uchar *output, int items) {
    int item = get_global_id(0), per_group = p->to.channels / p->groups, row = item / vectors(per_group);
    if (item >= items) return;
    int c = (item - row * vectors(per_group)) * LANES, count = least(LANES, per_group - c), number = row / p->groups;
    int group = row - number * p->groups, channel = group * per_group + c;
    gv_pixel pixel = pixel_at(&p->to, number);
    TOTALS(sums, codes);
    for (int tap_y = 0; tap_y < p->y.size; tap_y++) {
        int y = behind_tap(&p->y, pixel.y, tap_y, p->from.height);
        for (int tap_x = 0; y >= 0 && tap_x < p->x.size; tap_x++) {
            int x = behind_tap(&p->x, pixel.x, tap_x, p->from.width);
            for (int i = 0; x >= 0 && i < p->filters.channels; i++)
                add_products(&sums, codes, &p->input, input, place_of(&p->from, pixel.image, y, x, group * p->filters.channels + i),
                             &p->weights, weights, place_of(&p->filters, channel, tap_y, tap_x, i), p->filters.image_step, count);
        }
    }
    float floats[LANES];
    vstore16(sums, 0, floats);
    for (int lane = 0; lane < count; lane++, channel++) {
        float result;
        if (is_code(&p->input)) result = (float)(codes[lane] + (p->has_bias ? bias_code(p, bias, channel) : 0));
        else result = floats[lane] + (p->has_bias ? load_one(&p->input, bias, channel) : 0);
        store_one(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, channel), result * multipliers[channel]);
    }
}

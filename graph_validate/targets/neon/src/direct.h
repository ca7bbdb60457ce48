/* Direct convolution: each output is a dot product of its window and its filter, with vectors along the sum. */
static void pack_direct(plan *p) {
    operand *to = p->packed = scratch("packed-weights", p->l.out_channels * p->taps * p->group_inputs * sizeof(operand));
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++)
        for (size_t tap = 0; tap < p->taps; tap++)
            for (size_t input = 0; input < p->group_inputs; input++)
                *to++ = weight_at(p, weight_index(p, output, tap, input));
}

static sum dot_product(const plan *p, const operand *window, const operand *w) {
    sum lanes[4] = {0}, tail = 0;
    vector sums = load_sums(lanes);
    for (size_t ky = 0; ky < (size_t)p->l.weights_height; ky++)
        for (size_t kx = 0; kx < p->stretches; kx++, w += p->stretch) {
            const operand *x = window + tap_offset(p, ky, kx);
            size_t at = 0;
            for (; at + 4 <= p->stretch; at += 4) sums = multiply_add(sums, load_operands(w + at), load_operands(x + at));
            for (; at < p->stretch; at++) tail += (sum)w[at] * x[at];
        }
    store_sums(lanes, sums);
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]) + tail;
}

static void direct_task(const void *context, size_t pixel) {
    const plan *p = context;
    const operand *window = window_at(p, pixel);
    for (size_t channel = 0; channel < (size_t)p->l.out_channels; channel += 4) {
        sum totals[4] = {0};
        size_t count = lesser(p->l.out_channels - channel, 4);
        for (size_t lane = 0; lane < count; lane++) {
            size_t output = channel + lane;
            const operand *filter = p->packed + output * p->taps * p->group_inputs;
            totals[lane] = p->starts[output] + dot_product(p, window + output / p->group_outputs * p->group_step, filter);
        }
        finish(p, pixel, channel, count, load_sums(totals));
    }
}

static void run_direct(const plan *p) { parallel_for(p->l.threads, p->out_pixels, direct_task, p); }

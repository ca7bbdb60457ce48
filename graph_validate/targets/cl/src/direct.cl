/* Direct convolution: each output is a dot product of its window and its filter, with vectors along the sum.
   A work-item computes up to LANES channels of a pixel. `packed` is [output][tap][input]. */
INLINE sum dot_product(__constant gv_layer *l, __constant gv_plan *p, __global const operand *window,
                       __global const operand *w) {
    sum16 sums = 0;
    sum tail = 0;
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < p->stretches; kx++, w += p->stretch) {
            __global const operand *x = window + tap_offset(l, p, ky, kx);
            int at = 0;
            for (; at + LANES <= p->stretch; at += LANES) sums += as_sums(LOAD(operand, w + at)) * as_sums(LOAD(operand, x + at));
            for (; at < p->stretch; at++) tail += (sum)w[at] * x[at];
        }
    JOIN(sum, 4) four = (sums.lo.lo + sums.lo.hi) + (sums.hi.lo + sums.hi.hi);
    return (four.x + four.y) + (four.z + four.w) + tail;
}

__kernel void direct(WEIGHTED_PARAMETERS) {
    int item = get_global_id(0);
    if (item >= items) return;
    int pixel = item % p->out_pixels, channel = item / p->out_pixels * LANES;
    int count = min(l->out_channels - channel, LANES), depth = l->weights_height * p->stretches * p->stretch;
    __global const operand *window = staged + window_at(l, p, pixel);
    sum totals[LANES] = {0};
    for (int lane = 0, c = channel; lane < count; lane++, c++)
        totals[lane] = starts[c] + dot_product(l, p, window + c / p->group_outputs * p->group_step, packed + c * depth);
    FINISH(pixel, channel, count, vload16(0, totals));
}

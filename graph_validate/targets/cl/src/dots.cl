/* 8-bit GEMM with dot-product instructions. An operand is a word of four channels: inputs without a sign, and weights
   that are centred on zero. With a and b for what is left of their offsets,
   sum (x - a)(w - b) = sum x w - a sum (w - b) - b sum x. The middle term joins the bias. */
#define INPUT_FLIP (TYPE == 3 ? 0 : 0x80)
#define INPUT_REST (l->offset + INPUT_FLIP)
#define WEIGHTS_REST (l->weights_offset - (l->weights_type == GV_QASYMM8 ? 128 : 0))

#ifdef VNNI
/* PoCL has no such function, and its compiler does not know the processor. */
INLINE int16 add_dots(int16 sums, uint16 weights, uint16 inputs) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
    return sums;
}
#else
#define DOT(lane) dot_4x8packed_us_int(inputs.s##lane, weights.s##lane)
INLINE int16 add_dots(int16 sums, uint16 weights, uint16 inputs) {
    return sums + (int16)(DOT(0), DOT(1), DOT(2), DOT(3), DOT(4), DOT(5), DOT(6), DOT(7),
                          DOT(8), DOT(9), DOT(a), DOT(b), DOT(c), DOT(d), DOT(e), DOT(f));
}
#endif
#define MULTIPLY_ADD(sums, weights, x) add_dots(sums, weights, (uint16)(x))

/* b sum x, for one window. */
static __attribute__((noinline)) int correction(__constant gv_layer *l, __constant gv_plan *p, __global const uint *window) {
    int16 lanes = 0;
    int rest = 0;
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < p->stretches; kx++) {
            int at = tap_offset(l, p, ky, kx), end = at + p->stretch;
            for (; at + LANES <= end; at += LANES) lanes = add_dots(lanes, (uint16)0x01010101, LOAD(operand, window + at));
            for (; at < end; at++) rest += ((window[at] & 0xFF00FF) + (window[at] >> 8 & 0xFF00FF)) * 0x10001 >> 16;
        }
    int4 four = lanes.lo.lo + lanes.lo.hi + lanes.hi.lo + lanes.hi.hi;
    return WEIGHTS_REST * (rest + four.x + four.y + four.z + four.w);
}

/* As in common.cl, with a word in the place of each input. Channels past the last one are zero. */
__kernel void pack(__constant gv_layer *l, __constant gv_plan *p, __global const stored *weights,
                   __global const void *bias, __global char *packed, __global sum *starts) {
    int item = get_global_id(0), taps = l->weights_height * l->weights_width, depth = taps * p->group_inputs;
    int inputs = l->channels / l->groups, panel = item / depth;
    if (item < l->out_channels + LANES - 1) {
        uint start = l->has_bias && item < l->out_channels ? BIAS_AT(item) : 0;
        for (int at = 0; at < taps * inputs && item < l->out_channels; at++) start -= INPUT_REST * WEIGHT_AT(item * taps * inputs + at);
        starts[item] = as_int(start);
    }
    if (panel >= l->groups * p->group_panels) return;
    for (int at = 0; at < 4 * LANES; at++) {
        int column = panel % p->group_panels * LANES + at / 4, input = item % p->group_inputs * 4 + at % 4;
        int index = weight_index(l, panel / p->group_panels * p->group_outputs + column, item % depth / p->group_inputs, input);
        packed[(size_t)item * 4 * LANES + at] = column < p->group_outputs && input < inputs ? WEIGHT_AT(index) + WEIGHTS_REST : 0;
    }
}

/* A work-item is up to STAGED_PIXELS of a row. Padding holds the offset, and channels past the last one zero. */
__kernel void stage(__constant gv_layer *l, __constant gv_plan *p, __global const uchar *input, __global uint *staged, int items) {
    int item = get_global_id(0), across = (p->staged_width + STAGED_PIXELS - 1) / STAGED_PIXELS, row = item / across;
    if (item >= items) return;
    int start = item % across * STAGED_PIXELS, y = row % p->staged_height - l->padding_top, inputs = l->channels / l->groups;
    int area = l->nchw ? l->height * l->width : 1, step = l->nchw ? 1 : l->channels;
    __global uint *to = staged + row * p->row_step + start * p->pixel_step;
    input += row / p->staged_height * l->height * l->width * l->channels;
    for (int x = start - l->padding_left; x < min(start + STAGED_PIXELS, p->staged_width) - l->padding_left; x++)
        for (int group = 0; group < l->groups; group++) {
            int inside = y >= 0 && y < l->height && x >= 0 && x < l->width, c = 0;
            int first = (y * l->width + x) * step + group * inputs * area;
            for (; inside && !l->nchw && c + 16 <= inputs; c += 16, to += 4)
                vstore4(as_uint4(LOAD(stored, (__global const stored *)input + first + c)) ^ INPUT_FLIP * 0x01010101u, 0, to);
            for (; c < inputs; c += 4) {
                uchar4 codes = 0;
#define STAGE_LANE(lane) if (c + lane < inputs) codes.s##lane = inside ? input[first + (c + lane) * area] ^ INPUT_FLIP : INPUT_REST;
                STAGE_LANE(0) STAGE_LANE(1) STAGE_LANE(2) STAGE_LANE(3)
                *to++ = as_uint(codes);
            }
        }
}

/* What the weighted kernels share. The build defines TYPE (a constant of layer.h, as a number), WIDE for
   quantised sums of 64 bits, HALVES for f16 sums, and DOTS for those of dots.cl. Shapes are run-time arguments, so one program serves them all. */
#define UNROLLED _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define LANES 16

/* The kernels read a staged copy of the input: NHWC, in operands, with its padding in place. So no inner loop has
   to know a type, a layout or a border. Steps are in operands. The fields are those of Staging in weighted.py. */
typedef struct {
    int staged_height, staged_width, repeats, group_step, pixel_step, row_step;
    int stretches, stretch; /* a kernel row is so many stretches of adjacent operands */
    int group_inputs, group_outputs, group_panels, out_pixels, tile_rows;
    int pack_columns, pack_lanes; /* the output channels that are packed as one group, and as one panel */
} gv_plan;

/* Every weighted kernel takes these. `items` is the work; the global size is rounded up from it. */
#define WEIGHTED_PARAMETERS                                                                                      \
    __constant gv_layer *l, __constant gv_plan *p, __global const operand *staged, __global const operand *packed, \
        __global const sum *starts, __global const int *rescalings, __global stored *output, int items
#define FINISH(pixel, channel, count, sums) store_values(l, output, pixel, channel, count, finished(l, rescalings, channel, sums))

#if TYPE == 0
#define stored float
#elif TYPE <= 2
#define stored ushort
#elif TYPE == 3
#define stored uchar
#elif TYPE == 4
#define stored char
#else
#define stored short
#endif
#ifdef HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define operand half
#define sum half
#elif TYPE <= 2
#define operand float
#define sum float
#elif defined(DOTS)
#define operand uint
#define sum int
#elif defined(WIDE)
#define operand int
#define sum long
#else
#define operand short
#define sum int
#endif
typedef JOIN(stored, 16) stored16;
typedef JOIN(operand, 16) operand16;
typedef JOIN(sum, 16) sum16;
#define as_sums JOIN(convert_, JOIN(sum, 16))

/* PoCL's vload16 and vstore16 move narrow types one element at a time. Its compiler has unaligned vectors. */
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define LOOSE(type) typedef JOIN(type, 16) __attribute__((aligned(sizeof(type)))) loose_##type
LOOSE(stored);
LOOSE(operand);
#define LOAD(type, from) (*(__global const loose_##type *)(from))
#define STORE(type, values, to) (*(__global loose_##type *)(to) = (values))
#else
#define LOAD(type, from) vload16(0, from)
#define STORE(type, values, to) vstore16(values, 0, to)
#endif

#ifdef HALVES
INLINE operand16 widen(__constant gv_layer *l, stored16 bits) { return as_half16(bits); }
INLINE stored16 narrow(half16 values) { return as_ushort16(values); }
#elif TYPE == 0
INLINE operand16 widen(__constant gv_layer *l, stored16 values) { return values; }
INLINE stored16 narrow(float16 values) { return values; }
#elif TYPE == 1
/* vload_half and vstore_half need no cl_khr_fp16. */
INLINE operand16 widen(__constant gv_layer *l, stored16 bits) { return vload_half16(0, (const half *)&bits); }
INLINE stored16 narrow(float16 values) {
    stored16 bits;
    vstore_half16_rte(values, 0, (half *)&bits);
    return bits;
}
#elif TYPE == 2
INLINE operand16 widen(__constant gv_layer *l, stored16 bits) { return as_float16(convert_uint16(bits) << 16); }
/* To nearest, ties to even. The carry could turn a NaN into zero, so a NaN goes around it. */
INLINE stored16 narrow(float16 values) {
    uint16 bits = as_uint16(values);
    uint16 rounded = bits + 0x7FFFu + (bits >> 16 & 1u);
    return convert_ushort16((values == values ? rounded : (uint16)0x7FC00000u) >> 16);
}
#elif !defined(DOTS)
INLINE operand16 widen(__constant gv_layer *l, stored16 codes) {
    return JOIN(convert_, JOIN(operand, 16))(codes) - (operand)l->offset;
}
#endif

#define CLAMPED(values, low, high) ((values) < (low) ? (low) : (values) > (high) ? (high) : (values))

#if TYPE <= 2
INLINE stored16 finished(__constant gv_layer *l, __global const int *rescalings, int channel, sum16 sums) {
    if (l->activation != GV_NONE) sums = CLAMPED(sums, (sum16)(sum)l->output_min, (sum16)(sum)l->output_max);
    return narrow(sums);
}
#else
/* max gets two vectors throughout: Oclgrind 21.10 misreads a scalar there. */
#ifdef WIDE
/* Rounded once. Two spare bits are shifted in first, so that mul_hi keeps the bit that rounds. */
INLINE long16 rescaled(long16 sums, int16 mantissa, int16 exponent) {
    long16 left = convert_long16(max(exponent + 2, (int16)0)), limit = (long16)LONG_MAX >> left;
    long16 right = min(left - convert_long16(exponent) - 2, (long16)63);
    return ((mul_hi(CLAMPED(sums, -limit, limit) << left, convert_long16(mantissa) << 32) >> right) + 1) >> 1;
}
#else
#if defined(__EMBEDDED_PROFILE__) && !defined(cles_khr_int64)
INLINE int16 q31_multiply(int16 a, int16 b) {
    return (mul_hi(a, b) << 1) + as_int16(((as_uint16(a) * as_uint16(b) >> 30) + 1u) >> 1);
}
#else
INLINE int16 q31_multiply(int16 a, int16 b) { return convert_int16((convert_long16(a) * convert_long16(b) + (1 << 30)) >> 31); }
#endif
/* Rounded twice, as Arm Compute Library does: a Q31 multiply, then a shift whose ties go away from zero. */
INLINE int16 rescaled(int16 sums, int16 mantissa, int16 exponent) {
    int16 left = max(exponent, (int16)0), right = left - exponent, limit = (int16)INT_MAX >> left;
    sums = CLAMPED(sums, -limit, limit) << left;
    int16 high = q31_multiply(sums, mantissa);
    int16 dropped = as_int16(((uint16)1u << as_uint16(right)) - 1u);
    /* -1 where the dropped bits pass the half. Not a comparison, whose result Oclgrind 21.10 widens wrongly. */
    int16 up = ((dropped >> 1) - (high >> 31) - (high & dropped)) >> 31;
    return (high >> right) - up;
}
#endif
/* `rescalings` holds each output channel's mantissa, then each one's exponent, both with LANES to spare. */
INLINE stored16 finished(__constant gv_layer *l, __global const int *rescalings, int channel, sum16 sums) {
    sum16 steps = rescaled(sums, vload16(0, rescalings + channel), vload16(0, rescalings + l->out_channels + LANES + channel));
    sum16 low = (sum16)((int)l->output_min - l->output_offset), high = (sum16)((int)l->output_max - l->output_offset);
    return JOIN(convert_, JOIN(stored, 16))(CLAMPED(steps, low, high) + l->output_offset);
}
#endif

static __attribute__((noinline)) void scatter(__constant gv_layer *l, __global stored *output, int pixel, int channel,
                                              int count, const stored *lanes) {
    int area = l->nchw ? l->out_height * l->out_width : 1;
    int first = (pixel / area * l->out_channels + channel) * area + pixel % area;
    for (int lane = 0; lane < min(count, LANES); lane++) output[first + lane * area] = lanes[lane];
}

/* Stores up to LANES channels of a pixel. */
INLINE void store_values(__constant gv_layer *l, __global stored *output, int pixel, int channel, int count, stored16 values) {
    if (!l->nchw && count >= LANES) {
        STORE(stored, values, output + pixel * l->out_channels + channel);
        return;
    }
    stored16 lanes = values; /* a copy, so that only this branch needs it in memory */
    scatter(l, output, pixel, channel, count, (const stored *)&lanes);
}

/* Where the window of an output pixel starts. */
INLINE int window_of(__constant gv_layer *l, __constant gv_plan *p, int image, int y, int x) {
    return (image * p->staged_height + y * l->stride_y) * p->row_step + x * l->stride_x * p->pixel_step;
}

INLINE int window_at(__constant gv_layer *l, __constant gv_plan *p, int pixel) {
    int row = pixel / l->out_width;
    return window_of(l, p, row / l->out_height, row % l->out_height, pixel % l->out_width);
}

INLINE int tap_offset(__constant gv_layer *l, __constant gv_plan *p, int ky, int kx) {
    return ky * l->dilation_y * p->row_step + kx * l->dilation_x * p->pixel_step;
}

#if TYPE == 1
#define WEIGHT_AT(index) vload_half(index, (__global const half *)weights)
#define BIAS_AT(index) vload_half(index, (__global const half *)bias)
#elif TYPE == 2
#define WEIGHT_AT(index) as_float((uint)weights[index] << 16)
#define BIAS_AT(index) as_float((uint)((__global const ushort *)bias)[index] << 16)
#else
/* Weights are of the input's type, or int8. */
#define WEIGHT_AT(index) \
    ((l->weights_type == l->type ? weights[index] : ((__global const char *)weights)[index]) - l->weights_offset)
#if TYPE == 0
#define BIAS_AT(index) ((__global const float *)bias)[index]
#elif TYPE == 5
#define BIAS_AT(index) ((__global const long *)bias)[index]
#else
#define BIAS_AT(index) ((__global const int *)bias)[index]
#endif
#endif

/* Where the user's weights keep a value. `input` counts within the group. */
INLINE int weight_index(__constant gv_layer *l, int output, int tap, int input) {
    int taps = l->weights_height * l->weights_width, inputs = l->channels / l->groups;
    if (l->nchw) return (output * inputs + input) * taps + tap;
    return l->layer == GV_DEPTHWISE ? tap * l->out_channels + output : (output * taps + tap) * inputs + input;
}

#ifndef DOTS
#define MULTIPLY_ADD(sums, weights, x) ((sums) + as_sums(weights) * (sum)(x))

/* The weights as operands, in panels of `p->pack_lanes` output channels: [group][panel][tap][input][lane]. A
   work-item is one tap and input of a panel. The first ones also give each channel's sum its start, the bias. */
__kernel void pack(__constant gv_layer *l, __constant gv_plan *p, __global const stored *weights,
                   __global const void *bias, __global operand *packed, __global sum *starts) {
    int item = get_global_id(0), taps = l->weights_height * l->weights_width, depth = taps * p->group_inputs;
    if (item < l->out_channels + LANES - 1) starts[item] = l->has_bias && item < l->out_channels ? BIAS_AT(item) : 0;
    int panels = (p->pack_columns + p->pack_lanes - 1) / p->pack_lanes, panel = item / depth;
    if (panel >= l->out_channels / p->pack_columns * panels) return;
    int tap = item % depth / p->group_inputs, input = item % p->group_inputs, column = panel % panels * p->pack_lanes;
    int output = panel / panels * p->pack_columns + column, first = weight_index(l, output, tap, input);
    int step = weight_index(l, 1, 0, 0);
    for (int lane = 0; lane < p->pack_lanes; lane++)
        packed[item * p->pack_lanes + lane] = column + lane < p->pack_columns ? (operand)WEIGHT_AT(first + lane * step) : 0;
}

/* A work-item is up to STAGED_PIXELS of a row. Operands are less their offset, so padding is 0. */
__kernel void stage(__constant gv_layer *l, __constant gv_plan *p, __global const stored *input,
                    __global operand *staged, int items) {
    int item = get_global_id(0), across = (p->staged_width + STAGED_PIXELS - 1) / STAGED_PIXELS, row = item / across;
    if (item >= items) return;
    int start = item % across * STAGED_PIXELS, pixels = min(STAGED_PIXELS, p->staged_width - start), count = p->pixel_step;
    int y = row % p->staged_height - l->padding_top, x = start - l->padding_left;
    int first = clamp(-x, 0, pixels), end = y < 0 || y >= l->height ? first : clamp(l->width - x, first, pixels);
    __global operand *to = staged + row * p->row_step + start * count;
    for (int at = 0; at < first * count; at++) to[at] = 0;
    for (int at = end * count; at < pixels * count; at++) to[at] = 0;
    if (first == end) return;
    int area = l->nchw ? l->height * l->width : 1, step = l->nchw ? 1 : l->channels, at = 0, size = (end - first) * count;
    input += row / p->staged_height * l->height * l->width * l->channels + (y * l->width + x + first) * step;
    to += first * count;
    if (!l->nchw && p->repeats == 1)
        for (; at + LANES <= size; at += LANES) STORE(operand, widen(l, LOAD(stored, input + at)), to + at);
    for (; at < size; at++) to[at] = widen(l, (stored16)input[at / count * step + at % count / p->repeats * area]).s0;
}
#endif

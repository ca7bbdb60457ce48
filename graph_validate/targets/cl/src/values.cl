/* Up to four elements of any type, a step apart, as a vector and back. The type is a run-time argument, so that one
   program serves them all. Builtins get vectors throughout, and no comparison's result is used as a number:
   Oclgrind 21.10 gets both wrong. */
#define TENSOR __global const uchar *
#define VALUES __constant gv_values *
#define ALL(value) ((float4)(value))

static int is_code(VALUES v) { return v->type >= GV_QASYMM8; }

static int load_code(VALUES v, TENSOR tensor, int index) {
    if (v->type == GV_QASYMM8) return tensor[index] - v->offset;
    if (v->type == GV_QASYMM8_SIGNED) return ((__global const char *)tensor)[index] - v->offset;
    return ((__global const short *)tensor)[index] - v->offset;
}

static float load_one(VALUES v, TENSOR tensor, int index) {
    switch (v->type) {
    case GV_F32: return ((__global const float *)tensor)[index];
    case GV_F16: return vload_half(index, (__global const half *)tensor); /* needs no cl_khr_fp16 */
    case GV_BF16: return as_float((uint)((__global const ushort *)tensor)[index] << 16);
    default: return load_code(v, tensor, index);
    }
}

/* Floats, or codes less their offset. The lanes past `count` hold `spare`. */
static float4 load_or(VALUES v, TENSOR tensor, int index, int step, int count, float spare) {
    if (v->type == GV_F32 && count == LANES && step == 1) return vload4(0, (__global const float *)tensor + index);
    float lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? load_one(v, tensor, index + lane * step) : spare;
    return (float4)(lanes[0], lanes[1], lanes[2], lanes[3]);
}

static float4 load(VALUES v, TENSOR tensor, int index, int step, int count) { return load_or(v, tensor, index, step, count, 0); }

/* To nearest, ties to even. The carry could turn a NaN into zero, so a NaN goes around it. */
static ushort to_bf16(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

/* Times the output's factor, and within its limits. A NaN stays, which clamp() does not promise. */
static void store_one(VALUES v, __global uchar *tensor, int index, float value) {
    value *= v->factor;
    value = value < v->low ? v->low : value > v->high ? v->high : value;
    switch (v->type) {
    case GV_F32: ((__global float *)tensor)[index] = value; break;
    case GV_F16: vstore_half_rte(value, index, (__global half *)tensor); break;
    case GV_BF16: ((__global ushort *)tensor)[index] = to_bf16(value); break;
    case GV_QSYMM16: ((__global short *)tensor)[index] = (int)rint(value) + v->offset; break;
    default: tensor[index] = (int)rint(value) + v->offset;
    }
}

static void store(VALUES v, __global uchar *tensor, int index, int step, int count, float4 values) {
    float lanes[LANES] = {values.s0, values.s1, values.s2, values.s3};
    for (int lane = 0; lane < count; lane++) store_one(v, tensor, index + lane * step, lanes[lane]);
}

static float sum_across(float4 lanes) { return (lanes.s0 + lanes.s1) + (lanes.s2 + lanes.s3); }
static float max_across(float4 lanes) { return fmax(fmax(lanes.s0, lanes.s1), fmax(lanes.s2, lanes.s3)); }

/* Four running sums: of floats in float, and of codes exactly, in 64 bits. */
typedef struct {
    float4 floats;
    long4 codes;
} totals;

#define NO_TOTALS {ALL(0), (long4)0}

static long4 load_codes(VALUES v, TENSOR tensor, int index, int step, int count) {
    int lanes[LANES];
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? load_code(v, tensor, index + lane * step) : 0;
    return (long4)(lanes[0], lanes[1], lanes[2], lanes[3]);
}

static void add_terms(totals *sums, VALUES v, TENSOR tensor, int index, int step, int count) {
    if (is_code(v)) sums->codes += load_codes(v, tensor, index, step, count);
    else sums->floats += load(v, tensor, index, step, count);
}

/* One element of `a` times up to four of `b`. */
static void add_products(totals *sums, VALUES a, TENSOR a_tensor, int a_index, VALUES b, TENSOR b_tensor, int b_index,
                         int step, int count) {
    if (is_code(a)) sums->codes += (long4)load_code(a, a_tensor, a_index) * load_codes(b, b_tensor, b_index, step, count);
    else sums->floats += load_one(a, a_tensor, a_index) * load(b, b_tensor, b_index, step, count);
}

static float4 as_floats(totals *sums, VALUES v) { return is_code(v) ? convert_float4(sums->codes) : sums->floats; }

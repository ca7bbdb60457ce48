/* Up to LANES elements of any type, a step apart, as a vector and back. The type is a run-time argument, so that one
   program serves them all. Builtins get vectors throughout, and no comparison's result is used as a number:
   Oclgrind 21.10 gets both wrong. */
#define TENSOR __global const uchar *
#define VALUES __constant gv_values *
#define ALL(value) ((float16)(value))
#define LANE_NUMBERS ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#define UNROLLED _Pragma("unroll")
#define INLINE static inline __attribute__((always_inline))
#define SHARED static __attribute__((noinline)) /* for what is too long to repeat at each use */

/* Of the bits of an fp8. Below its smallest normal number, they count whole steps. */
INLINE float from_fp8(int type, uint bits) {
    uint size = bits & 0x7F, mantissa = type == GV_F8E4M3 ? 3 : 2, bias = type == GV_F8E4M3 ? 7 : 15;
    float value = size >> mantissa ? as_float((size << (23 - mantissa)) + ((127 - bias) << 23)) : size * as_float((128 - bias - mantissa) << 23);
    if (size >= (type == GV_F8E4M3 ? 0x7F : 0x7C)) value = size == 0x7C ? INFINITY : NAN;
    return bits & 0x80 ? -value : value;
}

/* To nearest, ties to even, and saturating. A sum with a power of two rounds the size to whole steps of its exponent. */
INLINE uchar to_fp8(int type, float value) {
    uint mantissa = type == GV_F8E4M3 ? 3 : 2, least_normal = type == GV_F8E4M3 ? 127 - 6 : 127 - 14;
    float size = fmin(fabs(value), type == GV_F8E4M3 ? 448.0f : 57344.0f);
    uint exponent = max(as_uint(size) >> 23, least_normal), power = (exponent + 23 - mantissa) << 23;
    uint code = as_uint(size + as_float(power)) - power + ((exponent - least_normal) << mantissa);
    return isnan(value) ? 0x7F : code | as_uint(value) >> 31 << 7;
}

INLINE int load_code(VALUES v, TENSOR tensor, int index) {
    if (v->type == GV_QASYMM8) return tensor[index] - v->offset;
    if (v->type == GV_QASYMM8_SIGNED) return ((__global const char *)tensor)[index] - v->offset;
    if (v->type == GV_INT32) return ((__global const int *)tensor)[index];
    if (v->type == GV_INT64) return (int)((__global const long *)tensor)[index];
    return ((__global const short *)tensor)[index] - v->offset;
}

INLINE float load_f32(TENSOR tensor, int index) { return ((__global const float *)tensor)[index]; }

SHARED float load_one(VALUES v, TENSOR tensor, int index) {
    switch (v->type) {
    case GV_F32: return load_f32(tensor, index);
    case GV_F16: return vload_half(index, (__global const half *)tensor); /* needs no cl_khr_fp16 */
    case GV_BF16: return as_float((uint)((__global const ushort *)tensor)[index] << 16);
    case GV_F8E4M3:
    case GV_F8E5M2: return from_fp8(v->type, tensor[index]);
    default: return load_code(v, tensor, index);
    }
}

SHARED void load_lanes(VALUES v, TENSOR tensor, int index, int step, int count, float spare, float *lanes) {
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane < count ? load_one(v, tensor, index + lane * step) : spare;
}

/* Floats, or codes less their offset. The lanes past `count` hold `spare`. */
INLINE float16 load_or(VALUES v, TENSOR tensor, int index, int step, int count, float spare) {
    if (v->type == GV_F32 && count == LANES && step == 1) return vload16(0, (__global const float *)tensor + index);
    if (v->type == GV_F32 && count == LANES && step == 0) return ALL(load_f32(tensor, index));
    float lanes[LANES];
    load_lanes(v, tensor, index, step, count, spare, lanes);
    return vload16(0, lanes);
}

INLINE float16 load(VALUES v, TENSOR tensor, int index, int step, int count) { return load_or(v, tensor, index, step, count, 0); }

/* To nearest, ties to even. The carry could turn a NaN into zero, so a NaN goes around it. */
INLINE ushort to_bf16(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

/* Times the output's factor, and within its limits. A NaN stays, which clamp() does not promise. */
SHARED void store_one(VALUES v, __global uchar *tensor, int index, float value) {
    value *= v->factor;
    value = value < v->low ? v->low : value > v->high ? v->high : value;
    switch (v->type) {
    case GV_F32: ((__global float *)tensor)[index] = value; break;
    case GV_F16: vstore_half_rte(value, index, (__global half *)tensor); break;
    case GV_BF16: ((__global ushort *)tensor)[index] = to_bf16(value); break;
    case GV_F8E4M3:
    case GV_F8E5M2: tensor[index] = to_fp8(v->type, value); break;
    case GV_QSYMM16: ((__global short *)tensor)[index] = (int)rint(value) + v->offset; break;
    case GV_INT32: ((__global int *)tensor)[index] = convert_int_sat_rte(value); break;
    case GV_INT64: ((__global long *)tensor)[index] = convert_int_sat_rte(value); break;
    default: tensor[index] = (int)rint(value) + v->offset;
    }
}

SHARED void store_lanes(VALUES v, __global uchar *tensor, int index, int step, int count, const float *lanes) {
    for (int lane = 0; lane < count; lane++) store_one(v, tensor, index + lane * step, lanes[lane]);
}

INLINE void store(VALUES v, __global uchar *tensor, int index, int step, int count, float16 values) {
    float lanes[LANES];
    if (v->is_plain && count == LANES && step == 1) vstore16(values, 0, (__global float *)tensor + index);
    else {
        vstore16(values, 0, lanes);
        store_lanes(v, tensor, index, step, count, lanes);
    }
}

/* It keeps `a` where either is NaN, which costs less than what fmax promises. */
INLINE float16 larger(float16 a, float16 b) { return b > a ? b : a; }

INLINE float sum_across(float16 lanes) {
    float4 four = (lanes.lo.lo + lanes.lo.hi) + (lanes.hi.lo + lanes.hi.hi);
    return (four.x + four.y) + (four.z + four.w);
}

INLINE float max_across(float16 lanes) {
    float4 four = fmax(fmax(lanes.lo.lo, lanes.lo.hi), fmax(lanes.hi.lo, lanes.hi.hi));
    return fmax(fmax(four.x, four.y), fmax(four.z, four.w));
}

/* A running sum in each lane: of floats in float, and of codes exactly, in 64 bits. `codes` is an array of its own,
   which lets `floats` stay in a register. */
#define TOTALS(floats, codes) \
    float16 floats = ALL(0);  \
    long codes[LANES] = {0}

/* `times` is a code less its offset. */
SHARED void add_codes(long *codes, long times, VALUES v, TENSOR tensor, int index, int step, int count) {
    for (int lane = 0; lane < count; lane++) codes[lane] += times * load_code(v, tensor, index + lane * step);
}

INLINE void add_terms(float16 *floats, long *codes, VALUES v, TENSOR tensor, int index, int step, int count) {
    if (is_code(v)) add_codes(codes, 1, v, tensor, index, step, count);
    else *floats += load(v, tensor, index, step, count);
}

/* One element of `a` times up to LANES of `b`. */
INLINE void add_products(float16 *floats, long *codes, VALUES a, TENSOR a_tensor, int a_index, VALUES b, TENSOR b_tensor,
                         int b_index, int step, int count) {
    if (is_code(a)) add_codes(codes, load_code(a, a_tensor, a_index), b, b_tensor, b_index, step, count);
    else *floats += load_one(a, a_tensor, a_index) * load(b, b_tensor, b_index, step, count);
}

INLINE float16 as_floats(float16 floats, const long *codes, VALUES v) { return is_code(v) ? convert_float16(vload16(0, codes)) : floats; }

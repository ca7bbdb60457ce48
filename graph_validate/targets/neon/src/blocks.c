/* Weights in a block format of GGUF, under float input. An item is one output of up to GV_BLOCK_ROWS rows. */
#include "values.h"

enum { PLAN, INPUT, WEIGHTS, BIAS, WIDE_INPUT, OUTPUT };

/* Its weights are codes * scale - minimum. */
typedef struct {
    int8x16_t codes;
    float scale, minimum;
} run;

INLINE float f16_at(const uint8_t *bytes) { return vgetq_lane_f32(widened(GV_F16, vdup_n_u16(bytes[0] | bytes[1] << 8)), 0); }

INLINE uint8x16_t halves_at(const uint8_t *bytes, int high) {
    return high ? vshrq_n_u8(vld1q_u8(bytes), 4) : vandq_u8(vld1q_u8(bytes), vdupq_n_u8(15));
}

INLINE int8x16_t less(uint8x16_t codes, int offset) { return vsubq_s8(vreinterpretq_s8_u8(codes), vdupq_n_s8(offset)); }

/* Eight sub-blocks of 32, each with a scale and a minimum of 6 bits. Two neighbours share the bytes of their codes. */
INLINE run q4_k_run(const uint8_t *block, int number) {
    int sub = number / 2;
    const uint8_t *six = block + 4 + sub % 4;
    int scale = sub < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
    int minimum = sub < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
    uint8x16_t codes = halves_at(block + 16 + sub / 2 * 32 + number % 2 * GV_RUN, sub % 2);
    return (run){less(codes, 0), f16_at(block) * scale, f16_at(block + 2) * minimum};
}

/* Two halves of 128. In each, the four quarters share the bytes that hold the top two bits of their codes. */
INLINE run q6_k_run(const uint8_t *block, int number) {
    int half = number / 8, quarter = number / 2 % 4;
    uint8x16_t low = halves_at(block + half * 64 + number % 4 * GV_RUN, quarter / 2);
    uint8x16_t top = vshlq_u8(vld1q_u8(block + 128 + half * 32 + number % 2 * GV_RUN), vdupq_n_s8(4 - 2 * quarter));
    return (run){less(vorrq_u8(low, vandq_u8(top, vdupq_n_u8(0x30))), 32), f16_at(block + 208) * (int8_t)block[192 + number], 0};
}

/* Its codes are floats of 4 bits, and twice each is a whole number. Its scale is a bare exponent. */
INLINE run mxfp4_run(const uint8_t *block, int number) {
    static const int8_t doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    uint32x4_t half_scale = vdupq_n_u32(block[0] > 1 ? (block[0] - 1u) << 23 : 1u << (21 + block[0]));
    return (run){vqtbl1q_s8(vld1q_s8(doubled), halves_at(block + 1, number)), vgetq_lane_f32(vreinterpretq_f32_u32(half_scale), 0), 0};
}

INLINE run run_of(int format, const uint8_t *block, int number) {
    switch (format) {
    case GV_Q4_0: return (run){less(halves_at(block + 2, number), 8), f16_at(block), 0};
    case GV_Q8_0: return (run){less(vld1q_u8(block + 2 + number * GV_RUN), 0), f16_at(block), 0};
    case GV_Q4_K: return q4_k_run(block, number);
    case GV_Q6_K: return q6_k_run(block, number);
    default: return mxfp4_run(block, number);
    }
}

/* The format, its runs and the rows are constants at each call. */
INLINE void multiply(const gv_blocks *p, int format, int runs, const uint8_t *block, const float *const *x, int rows, float *totals) {
    float32x4_t sums[GV_BLOCK_ROWS][4];
    UNROLLED for (int at = 0; at < 4 * rows; at++) sums[at / 4][at % 4] = ALL(0);
    for (int k = 0, depth = p->blocks * runs * GV_RUN; k < depth; block += p->block_bytes)
        UNROLLED for (int number = 0; number < runs; number++) {
            run own = run_of(format, block, number);
            int16x8_t wide[] = {vmovl_s8(vget_low_s8(own.codes)), vmovl_high_s8(own.codes)};
            UNROLLED for (int part = 0; part < 4; part++, k += LANES) {
                float32x4_t codes = vcvtq_f32_s32(part % 2 ? vmovl_high_s16(wide[part / 2]) : vmovl_s16(vget_low_s16(wide[part / 2])));
                float32x4_t weights = format == GV_Q4_K ? vfmaq_f32(ALL(-own.minimum), codes, ALL(own.scale)) : vmulq_n_f32(codes, own.scale);
                UNROLLED for (int row = 0; row < rows; row++) sums[row][part] = vfmaq_f32(sums[row][part], weights, vld1q_f32(x[row] + k));
            }
        }
    UNROLLED for (int row = 0; row < rows; row++)
        totals[row] = vaddvq_f32(vaddq_f32(vaddq_f32(sums[row][0], sums[row][1]), vaddq_f32(sums[row][2], sums[row][3])));
}

static void one_output(const gv_argument *arguments, int index) {
    const gv_blocks *p = arguments[PLAN].buffer;
    int tiles = covering(p->rows, GV_BLOCK_ROWS), output = index / tiles, first = index % tiles * GV_BLOCK_ROWS;
    int rows = least(GV_BLOCK_ROWS, p->rows - first), depth = p->blocks * p->block_runs * GV_RUN;
    const uint8_t *block = (const uint8_t *)arguments[WEIGHTS].buffer + (size_t)output * p->blocks * p->block_bytes;
    const float *x[GV_BLOCK_ROWS]; /* those past the last row repeat it */
    for (int row = 0; row < GV_BLOCK_ROWS; row++) x[row] = (const float *)arguments[WIDE_INPUT].buffer + (first + least(row, rows - 1)) * depth;
    float totals[GV_BLOCK_ROWS] = {0};
#define FORMAT(format, runs)                                          \
    case format:                                                      \
        if (rows == 1) multiply(p, format, runs, block, x, 1, totals); \
        else multiply(p, format, runs, block, x, GV_BLOCK_ROWS, totals); \
        break;
    switch (p->format) { FORMAT(GV_Q4_0, 2) FORMAT(GV_Q8_0, 2) FORMAT(GV_MXFP4, 2) FORMAT(GV_Q4_K, 16) FORMAT(GV_Q6_K, 16) }
    float32x4_t bias = p->has_bias ? load(&p->input, arguments[BIAS].buffer, output, 0, LANES) : ALL(0);
    store(&p->output, arguments[OUTPUT].buffer, first * p->outputs + output, p->outputs, rows, vaddq_f32(vld1q_f32(totals), bias));
}

static void widen_run(const gv_argument *arguments, int number) {
    const gv_blocks *p = arguments[PLAN].buffer;
    for (int at = number * GV_RUN; at < (number + 1) * GV_RUN; at += LANES)
        vst1q_f32((float *)arguments[WIDE_INPUT].buffer + at, load(&p->input, arguments[INPUT].buffer, at, 1, LANES));
}

const char *blocks(const gv_argument *arguments) {
    const gv_blocks *p = arguments[PLAN].buffer;
    int runs = p->blocks * p->block_runs;
    for_each(p->threads, p->rows * runs, GV_RUN, widen_run, arguments);
    return for_each(p->threads, p->outputs * covering(p->rows, GV_BLOCK_ROWS), runs, one_output, arguments);
}

/* Weights in a block format of GGUF, under float input. A run of them is one vector. */
#define BLOCKS_PARAMETERS \
    __constant gv_blocks *p, TENSOR input, TENSOR weights, TENSOR bias, __global float *wide_input, __global uchar *output, int items
#define FOR_EACH_ROW UNROLLED for (int row = 0; row < GV_BLOCK_ROWS; row++)

/* A work-item is one value. */
__kernel void widen_input(BLOCKS_PARAMETERS) {
    int at = get_global_id(0);
    if (at < items) wide_input[at] = load_one(&p->input, input, at);
}

INLINE float f16_at(TENSOR bytes) { return vload_half(0, (__global const half *)bytes); }
INLINE int16 bytes_at(TENSOR bytes) { return convert_int16(vload16(0, bytes)); }
INLINE int16 halves_at(TENSOR bytes, int high) { return bytes_at(bytes) >> 4 * high & 15; }

/* Eight sub-blocks of 32, each with a scale and a minimum of 6 bits. Two neighbours share the bytes of their codes. */
INLINE float16 q4_k_run(TENSOR block, int number) {
    int sub = number / 2;
    TENSOR six = block + 4 + sub % 4;
    int scale = sub < 4 ? six[0] & 63 : (six[8] & 15) | six[0] >> 6 << 4;
    int minimum = sub < 4 ? six[4] & 63 : six[8] >> 4 | six[4] >> 6 << 4;
    int16 codes = halves_at(block + 16 + sub / 2 * 32 + number % 2 * GV_RUN, sub % 2);
    return convert_float16(codes) * (f16_at(block) * scale) - f16_at(block + 2) * minimum;
}

/* Two halves of 128. In each, the four quarters share the bytes that hold the top two bits of their codes. */
INLINE float16 q6_k_run(TENSOR block, int number) {
    int part = number / 8, quarter = number / 2 % 4;
    int16 low = halves_at(block + part * 64 + number % 4 * GV_RUN, quarter / 2);
    int16 top = bytes_at(block + 128 + part * 32 + number % 2 * GV_RUN) >> 2 * quarter & 3;
    return convert_float16((low | top << 4) - 32) * (f16_at(block + 208) * as_char(block[192 + number]));
}

/* Its codes are floats of 4 bits, whose doubled sizes are the digits of a constant. Its scale is a bare exponent. */
INLINE float16 mxfp4_run(TENSOR block, int number) {
    uint16 codes = as_uint16(halves_at(block + 1, number));
    float16 doubled = convert_float16((uint16)0xC8643210u >> 4u * (codes & 7u) & 15u);
    return as_float16(as_uint16(doubled) | codes >> 3 << 31) * as_float(block[0] > 1 ? (block[0] - 1u) << 23 : 1u << (21 + block[0]));
}

INLINE float16 run_of(int format, TENSOR block, int number) {
    switch (format) {
    case GV_Q4_0: return convert_float16(halves_at(block + 2, number) - 8) * f16_at(block);
    case GV_Q8_0: return convert_float16(vload16(number, (__global const char *)block + 2)) * f16_at(block);
    case GV_Q4_K: return q4_k_run(block, number);
    case GV_Q6_K: return q6_k_run(block, number);
    default: return mxfp4_run(block, number);
    }
}

/* A work-item is one output of up to GV_BLOCK_ROWS rows. */
__kernel void blocks(BLOCKS_PARAMETERS) {
    int item = get_global_id(0), tiles = covering(p->rows, GV_BLOCK_ROWS), column = item / tiles, first = item % tiles * GV_BLOCK_ROWS;
    if (item >= items) return;
    int rows = least(GV_BLOCK_ROWS, p->rows - first), runs = p->blocks * p->block_runs;
    TENSOR block = weights + (size_t)column * p->blocks * p->block_bytes;
    float16 sums[GV_BLOCK_ROWS];
    FOR_EACH_ROW sums[row] = ALL(0);
    for (int at = 0; at < runs; block += p->block_bytes)
        for (int number = 0; number < p->block_runs; number++, at++) {
            float16 run = run_of(p->format, block, number);
            FOR_EACH_ROW if (row < rows) sums[row] += run * vload16((first + row) * runs + at, wide_input);
        }
    float added = p->has_bias ? load_one(&p->input, bias, column) : 0;
    FOR_EACH_ROW if (row < rows) store_one(&p->output, output, (first + row) * p->outputs + column, sum_across(sums[row]) + added);
}

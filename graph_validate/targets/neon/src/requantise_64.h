/* 64-bit sums to codes, rounded once. NEON has no 64-bit multiply, so this runs lane by lane. */
INLINE vector load_sums(const sum *from) { return (vector){vld1q_s64(from), vld1q_s64(from + 2)}; }

INLINE void store_sums(sum *to, vector sums) {
    vst1q_s64(to, sums.low);
    vst1q_s64(to + 2, sums.high);
}

/* For each output channel, a mantissa and a right shift. */
static void prepare_values(plan *p) {
    int32_t *pairs = scratch("rescaling", 2 * sizeof *pairs * p->l.out_channels);
    choose_shifts(p);
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++) {
        int exponent;
        pairs[2 * output] = fixed_point(p, output, &exponent);
        pairs[2 * output + 1] = exponent < -64 ? 96 : 31 - exponent; /* at 96, every sum rounds to zero */
    }
    p->rescalings = pairs;
}

static results finished(const plan *p, size_t channel, vector sums) {
    sum totals[4];
    int16_t words[8] = {0};
    int8_t bytes[16] = {0};
    store_sums(totals, sums);
    for (size_t lane = 0; lane < lesser(p->l.out_channels - channel, 4); lane++) {
        const int32_t *pair = p->rescalings + 2 * (channel + lane);
        __int128 code = ((((__int128)totals[lane] * pair[0] >> (pair[1] - 1)) + 1) >> 1) + p->l.output_offset;
        int low = (int)p->l.output_min, high = (int)p->l.output_max;
        words[lane] = (int16_t)(code < low ? low : code > high ? high : code);
        bytes[lane] = (int8_t)words[lane];
    }
    return p->l.type == GV_QSYMM16 ? vreinterpretq_u8_s16(vld1q_s16(words)) : vreinterpretq_u8_s8(vld1q_s8(bytes));
}

INLINE void store_results(const plan *p, size_t pixel, size_t channel, size_t count, results values) {
    store_values(p, pixel, channel, count, values, element_size(p->l.type));
}

/* 32-bit sums to 8-bit codes, rounded twice as Arm Compute Library does: a Q31 multiply, then a shift whose ties go
   away from zero. */
INLINE vector load_sums(const sum *from) { return vld1q_s32(from); }
INLINE void store_sums(sum *to, vector sums) { vst1q_s32(to, sums); }

/* One array for each of these, over the output channels. */
enum { MANTISSA, LIMIT, LEFT_FACTOR, RIGHT_SHIFT, DROPPED_BITS, ARRAYS };

static void prepare_values(plan *p) {
    size_t count = p->l.out_channels + 3; /* the last vector may start at the last channel */
    int32_t *arrays = scratch("rescaling", ARRAYS * count * sizeof *arrays);
    choose_shifts(p);
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++) {
        int exponent;
        int32_t mantissa = fixed_point(p, output, &exponent);
        if (exponent < -31) mantissa = exponent = 0; /* every sum rounds to zero */
        int left = exponent > 0 ? exponent : 0, right = left - exponent;
        arrays[MANTISSA * count + output] = mantissa;
        arrays[LIMIT * count + output] = INT32_MAX >> left;
        arrays[LEFT_FACTOR * count + output] = 1 << left;
        arrays[RIGHT_SHIFT * count + output] = right;
        p->shifts_left |= left;
        arrays[DROPPED_BITS * count + output] = (int32_t)((1u << right) - 1);
    }
    p->rescalings = arrays;
    p->least_steps = (int)p->l.output_min - p->l.output_offset;
    p->most_steps = (int)p->l.output_max - p->l.output_offset;
}

INLINE int32x4_t rescaling_of(const plan *p, int array, size_t channel) {
    return vld1q_s32(p->rescalings + array * (p->l.out_channels + 3) + channel);
}

INLINE results finished(const plan *p, size_t channel, vector sums) {
    if (p->shifts_left) {
        int32x4_t limit = rescaling_of(p, LIMIT, channel);
        sums = vmulq_s32(vmaxq_s32(vminq_s32(sums, limit), vnegq_s32(limit)), rescaling_of(p, LEFT_FACTOR, channel));
    }
    int32x4_t high = q31_multiply(sums, rescaling_of(p, MANTISSA, channel)), dropped = rescaling_of(p, DROPPED_BITS, channel);
    /* Not vrshlq_s32: SIMDe's overflows near INT32_MAX. `up` is -1 where the dropped bits pass the half. */
    int32x4_t half = vsubq_s32(vshrq_n_s32(dropped, 1), vshrq_n_s32(high, 31));
    int32x4_t up = vshrq_n_s32(vsubq_s32(half, vandq_s32(high, dropped)), 31);
    int32x4_t steps = vsubq_s32(shifted_right(high, rescaling_of(p, RIGHT_SHIFT, channel)), up);
    steps = vminq_s32(vmaxq_s32(steps, vdupq_n_s32(p->least_steps)), vdupq_n_s32(p->most_steps));
    static const uint8_t low_bytes[16] = {0, 4, 8, 12};
    return vqtbl1q_u8(vreinterpretq_u8_s32(vaddq_s32(steps, vdupq_n_s32(p->l.output_offset))), vld1q_u8(low_bytes));
}

INLINE void store_results(const plan *p, size_t pixel, size_t channel, size_t count, results values) {
    store_values(p, pixel, channel, count, values, 1);
}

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
        arrays[RIGHT_SHIFT * count + output] = -right;
        arrays[DROPPED_BITS * count + output] = (int32_t)((1u << right) - 1);
    }
    p->rescalings = arrays;
}

INLINE int32x4_t rescaling_of(const plan *p, int array, size_t channel) {
    return vld1q_s32(p->rescalings + array * (p->l.out_channels + 3) + channel);
}

/* For a positive mantissa this is vqrdmulhq_s32, which SIMDe computes lane by lane, with a branch on each sign. */
INLINE int32x4_t q31_multiply(int32x4_t sums, int32x4_t mantissa) {
#ifdef __aarch64__
    return vqrdmulhq_s32(sums, mantissa);
#else
    int64x2_t half = vdupq_n_s64(1 << 30);
    int64x2_t low = vmlal_s32(half, vget_low_s32(sums), vget_low_s32(mantissa));
    int64x2_t high = vmlal_s32(half, vget_high_s32(sums), vget_high_s32(mantissa));
    return vuzp2q_s32(vreinterpretq_s32_s64(vaddq_s64(low, low)), vreinterpretq_s32_s64(vaddq_s64(high, high)));
#endif
}

INLINE void finish(const plan *p, size_t pixel, size_t channel, size_t count, vector sums) {
    int32x4_t limit = rescaling_of(p, LIMIT, channel), dropped = rescaling_of(p, DROPPED_BITS, channel);
    sums = vmulq_s32(vmaxq_s32(vminq_s32(sums, limit), vnegq_s32(limit)), rescaling_of(p, LEFT_FACTOR, channel));
    int32x4_t high = q31_multiply(sums, rescaling_of(p, MANTISSA, channel));
    /* Not vrshlq_s32: SIMDe's overflows near INT32_MAX. A comparison that holds is -1. */
    int32x4_t half = vsubq_s32(vshrq_n_s32(dropped, 1), vshrq_n_s32(high, 31));
    int32x4_t up = vreinterpretq_s32_u32(vcgtq_s32(vandq_s32(high, dropped), half));
    int32x4_t steps = vsubq_s32(vshlq_s32(high, rescaling_of(p, RIGHT_SHIFT, channel)), up);
    steps = vmaxq_s32(steps, vdupq_n_s32((int)p->l.output_min - p->l.output_offset));
    steps = vminq_s32(steps, vdupq_n_s32((int)p->l.output_max - p->l.output_offset));
    static const uint8_t low_bytes[16] = {0, 4, 8, 12};
    uint8x16_t codes = vreinterpretq_u8_s32(vaddq_s32(steps, vdupq_n_s32(p->l.output_offset)));
    uint8_t bytes[16];
    vst1q_u8(bytes, vqtbl1q_u8(codes, vld1q_u8(low_bytes)));
    store_values(p, pixel, channel, count, bytes, 1);
}

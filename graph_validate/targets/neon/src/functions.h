/* The functions that NEON has no instruction for. Each is right to a few units of float32. */
#define LOG2_E 1.44269504f
/* ln 2 in two parts. The first has so few bits that its product with a whole exponent is exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
#define LEAST_NORMAL 0x1p-126f

/* Unlike vminq and vmaxq through SIMDe, these keep a NaN in `x` on every processor. */
INLINE float32x4_t at_least(float32x4_t x, float limit) { return vbslq_f32(vcltq_f32(x, ALL(limit)), ALL(limit), x); }
INLINE float32x4_t at_most(float32x4_t x, float limit) { return vbslq_f32(vcgtq_f32(x, ALL(limit)), ALL(limit), x); }

INLINE float32x4_t with_sign_of(float32x4_t size, float32x4_t x) { return vbslq_f32(vdupq_n_u32(0x80000000u), x, size); }

INLINE float32x4_t two_to_the(int32x4_t n) { return vreinterpretq_f32_s32(vshlq_n_s32(vaddq_s32(n, vdupq_n_s32(127)), 23)); }

/* exp(x) / 2^n, with the nearest whole n. The Taylor series' next term is below 2^-27 within ln 2 / 2 of zero. */
INLINE float32x4_t reduced_exponential(float32x4_t x, int32x4_t *n) {
    static const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 1.0f / 2, 1, 1};
    const float32x4_t whole_numbers_only = ALL(0x1.8p23f); /* a sum with it is rounded, and has n in its low bits */
    float32x4_t shifted = vfmaq_f32(whole_numbers_only, x, ALL(LOG2_E)), whole = vsubq_f32(shifted, whole_numbers_only);
    *n = vsubq_s32(vreinterpretq_s32_f32(shifted), vreinterpretq_s32_f32(whole_numbers_only));
    float32x4_t rest = vfmaq_f32(vfmaq_f32(x, whole, ALL(-LN2_HIGH)), whole, ALL(-LN2_LOW)), series = ALL(1.0f / 5040);
    UNROLLED for (size_t at = 0; at < sizeof terms / sizeof *terms; at++) series = vfmaq_f32(ALL(terms[at]), series, rest);
    return series;
}

SHARED float32x4_t exponential(float32x4_t x) {
    enum { PAST_THE_RANGE = 110 };
    int32x4_t n;
    float32x4_t series = reduced_exponential(at_most(at_least(x, -PAST_THE_RANGE), PAST_THE_RANGE), &n);
    int32x4_t half = vshrq_n_s32(n, 1); /* in two factors, since 2^n itself may lie outside the range */
    return vmulq_f32(vmulq_f32(series, two_to_the(half)), two_to_the(vsubq_s32(n, half)));
}

/* The exponential of an x that is not positive, in fewer steps. Subnormal results are zero. */
INLINE float32x4_t decay(float32x4_t x) {
    const float log_of_least_normal = -87.33655f;
    int32x4_t n;
    float32x4_t series = reduced_exponential(x, &n);
    return vbslq_f32(vcltq_f32(x, ALL(log_of_least_normal)), ALL(0), vmulq_f32(series, two_to_the(n)));
}

/* As n ln 2 + 2 atanh((m - 1) / (m + 1)), with m from sqrt(1/2) to sqrt(2). */
SHARED float32x4_t logarithm(float32x4_t x) {
    enum { LAST_ODD_POWER = 9, ROOT_OF_HALF = 0x3F3504F3, SUBNORMAL_SHIFT = 24 };
    uint32x4_t subnormal = vcltq_f32(x, ALL(LEAST_NORMAL));
    int32x4_t bits = vreinterpretq_s32_f32(vbslq_f32(subnormal, vmulq_n_f32(x, 1 << SUBNORMAL_SHIFT), x));
    int32x4_t n = vshrq_n_s32(vsubq_s32(bits, vdupq_n_s32(ROOT_OF_HALF)), 23);
    float32x4_t m = vreinterpretq_f32_s32(vsubq_s32(bits, vshlq_n_s32(n, 23)));
    float32x4_t z = vdivq_f32(vsubq_f32(m, ALL(1)), vaddq_f32(m, ALL(1))), square = vmulq_f32(z, z), series = ALL(0);
    for (int power = LAST_ODD_POWER; power > 0; power -= 2) series = vmlaq_f32(ALL(2.0f / power), series, square);
    float32x4_t whole = vsubq_f32(vcvtq_f32_s32(n), vbslq_f32(subnormal, ALL(SUBNORMAL_SHIFT), ALL(0)));
    float32x4_t y = vmlaq_n_f32(vmlaq_n_f32(vmulq_f32(series, z), whole, LN2_LOW), whole, LN2_HIGH);
    y = vbslq_f32(vcltq_f32(x, ALL(INFINITY)), y, x);
    return vbslq_f32(vcgtq_f32(x, ALL(0)), y, vbslq_f32(vceqq_f32(x, ALL(0)), ALL(-INFINITY), ALL(NAN)));
}

INLINE float32x4_t sigmoid(float32x4_t x) { return vdivq_f32(ALL(1), vaddq_f32(ALL(1), exponential(vnegq_f32(x)))); }

/* Near zero, where 1 - exp(-2x) cancels, it is the series x - x^3 / 3 + 2 x^5 / 15. */
INLINE float32x4_t hyperbolic_tangent(float32x4_t x) {
    float32x4_t power = exponential(vmulq_n_f32(vabsq_f32(x), -2)), square = vmulq_f32(x, x);
    float32x4_t far = with_sign_of(vdivq_f32(vsubq_f32(ALL(1), power), vaddq_f32(ALL(1), power)), x);
    float32x4_t near = vmlaq_f32(x, vmulq_f32(x, square), vmlaq_n_f32(ALL(-1.0f / 3), square, 2.0f / 15));
    return vbslq_f32(vcltq_f32(square, ALL(1.0f / 256)), near, far);
}

/* 1 - erf(abs(x)), by formula 7.1.26 of Abramowitz and Stegun, which is off by 1.5e-7 at most. */
INLINE float32x4_t erf_shortfall(float32x4_t x) {
    static const float coefficients[] = {1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f};
    float32x4_t t = vdivq_f32(ALL(1), vfmaq_f32(ALL(1), vabsq_f32(x), ALL(0.3275911f))), series = ALL(coefficients[0]);
    UNROLLED for (size_t at = 1; at < sizeof coefficients / sizeof *coefficients; at++) series = vfmaq_f32(ALL(coefficients[at]), series, t);
    return vmulq_f32(vmulq_f32(series, t), decay(vnegq_f32(vmulq_f32(x, x))));
}

/* Near zero, where the shortfall is nearly 1, it is the Taylor series. */
SHARED float32x4_t error_function(float32x4_t x) {
    enum { TERMS = 7 };
    const float slope_at_zero = 1.12837917f;
    float32x4_t square = vmulq_f32(x, x), series = ALL(0);
    for (int n = TERMS; n > 0; n--) series = vmulq_f32(vaddq_f32(series, ALL(1.0f / (2 * n + 1))), vmulq_n_f32(square, -1.0f / n));
    float32x4_t near = vmulq_f32(vaddq_f32(series, ALL(1)), vmulq_n_f32(x, slope_at_zero));
    return vbslq_f32(vcltq_f32(square, ALL(0.5f)), near, with_sign_of(vsubq_f32(ALL(1), erf_shortfall(x)), x));
}

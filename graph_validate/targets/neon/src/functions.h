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

INLINE float32x4_t one_if(uint32x4_t holds) { return vbslq_f32(holds, ALL(1), ALL(0)); }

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

/* Near zero, where the difference cancels, it is the Taylor series. */
SHARED float32x4_t exponential_less_one(float32x4_t x) {
    enum { TERMS = 10 };
    float32x4_t series = ALL(1);
    UNROLLED for (int n = TERMS; n > 1; n--) series = vfmaq_f32(ALL(1), series, vmulq_n_f32(x, 1.0f / n));
    return vbslq_f32(vcltq_f32(vabsq_f32(x), ALL(LN2_HIGH)), vmulq_f32(x, series), vsubq_f32(exponential(x), ALL(1)));
}

/* What the rounding of 1 + x has lost is added back, times the logarithm's slope. */
SHARED float32x4_t logarithm_of_one_plus(float32x4_t x) {
    float32x4_t sum = vaddq_f32(x, ALL(1)), lost = vsubq_f32(x, vsubq_f32(sum, ALL(1)));
    return vaddq_f32(logarithm(sum), vbslq_f32(vcgtq_f32(vabsq_f32(lost), ALL(0)), vdivq_f32(lost, sum), ALL(0)));
}

/* x less the nearest multiple of pi / 2. The first part of pi / 2 has 33 bits, so its product is exact below 1.6e6. */
INLINE float32x2_t reduced_angle(float32x2_t x, int32x2_t *quarters) {
    const double two_by_pi = 0.6366197723675814, high = 1.5707963267341256, low = 6.077100506506192e-11;
    const float64x2_t whole_numbers_only = vdupq_n_f64(0x1.8p52), wide = vcvt_f64_f32(x);
    float64x2_t shifted = vaddq_f64(whole_numbers_only, vmulq_n_f64(wide, two_by_pi)), whole = vsubq_f64(shifted, whole_numbers_only);
    *quarters = vmovn_s64(vreinterpretq_s64_f64(shifted));
    return vcvt_f32_f64(vsubq_f64(vsubq_f64(wide, vmulq_n_f64(whole, high)), vmulq_n_f64(whole, low)));
}

/* The sine of x and so many quarter turns, from the Taylor series of sine and cosine within pi / 4 of zero. */
SHARED float32x4_t sine(float32x4_t x, int more_quarters) {
    enum { TERMS = 5 };
    int32x2_t low, high;
    float32x4_t rest = vcombine_f32(reduced_angle(vget_low_f32(x), &low), reduced_angle(vget_high_f32(x), &high));
    rest = at_most(at_least(rest, -1), 1); /* of a huge angle, the reduction leaves more */
    uint32x4_t quarters = vreinterpretq_u32_s32(vaddq_s32(vcombine_s32(low, high), vdupq_n_s32(more_quarters)));
    float32x4_t square = vmulq_f32(rest, rest), odd = ALL(1), even = ALL(1);
    UNROLLED for (int n = 2 * TERMS; n > 0; n -= 2) {
        odd = vfmaq_f32(ALL(1), odd, vmulq_n_f32(square, -1.0f / (n * (n + 1))));
        even = vfmaq_f32(ALL(1), even, vmulq_n_f32(square, -1.0f / (n * (n - 1))));
    }
    float32x4_t y = vbslq_f32(vtstq_u32(quarters, vdupq_n_u32(1)), even, vmulq_f32(odd, rest));
    return vbslq_f32(vtstq_u32(quarters, vdupq_n_u32(2)), vnegq_f32(y), y);
}

/* The nearest of 0, pi / 4 and pi / 2, and the Taylor series for the angle that is left. */
SHARED float32x4_t arc_tangent(float32x4_t x) {
    enum { LAST_ODD_POWER = 19 };
    const float tangent_of_pi_by_8 = 0.414213562f, pi_by_4 = 0.785398163f;
    float32x4_t size = vabsq_f32(x), series = ALL(0);
    uint32x4_t middle = vcgtq_f32(size, ALL(tangent_of_pi_by_8)), steep = vcgtq_f32(size, ALL(1 / tangent_of_pi_by_8));
    float32x4_t rest = vbslq_f32(middle, vdivq_f32(vsubq_f32(size, ALL(1)), vaddq_f32(size, ALL(1))), size);
    rest = vbslq_f32(steep, vdivq_f32(ALL(-1), size), rest);
    float32x4_t square = vmulq_f32(rest, rest), start = vmulq_n_f32(vaddq_f32(one_if(middle), one_if(steep)), pi_by_4);
    UNROLLED for (int power = LAST_ODD_POWER; power > 0; power -= 2) series = vmlsq_f32(ALL(1.0f / power), series, square);
    return with_sign_of(vfmaq_f32(start, series, rest), x);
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

INLINE float32x4_t gelu(float32x4_t x) {
    const float root_of_half = 0.707106781f;
    float32x4_t tail = vmulq_n_f32(erf_shortfall(vmulq_n_f32(x, root_of_half)), 0.5f);
    return vmulq_f32(x, vbslq_f32(vcltq_f32(x, ALL(0)), tail, vsubq_f32(ALL(1), tail)));
}

/* (1 + tanh(z)) / 2 is sigmoid(2z). */
INLINE float32x4_t gelu_tanh(float32x4_t x) {
    const float twice_root_of_2_by_pi = 1.59576912f, of_the_cube = 0.044715f;
    return vmulq_f32(x, sigmoid(vmulq_f32(vmulq_n_f32(x, twice_root_of_2_by_pi), vmlaq_f32(ALL(1), x, vmulq_n_f32(x, of_the_cube)))));
}

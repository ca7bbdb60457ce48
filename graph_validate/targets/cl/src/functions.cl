/* The functions that OpenCL lacks, or has only slowly. */
#define ROOT_OF_HALF 0.707106781f
#define TWICE_ROOT_OF_2_BY_PI 1.59576912f
#define GELU_CUBE 0.044715f

INLINE float16 sigmoid(float16 x) { return ALL(1) / (ALL(1) + exp(-x)); }

/* (1 + erf(x / sqrt(2))) / 2, by formula 7.1.26 of Abramowitz and Stegun: a driver's erf takes ten times as long. */
INLINE float16 normal_share(float16 x) {
    float16 t = 1 / (1 + fabs(x) * (0.3275911f * ROOT_OF_HALF));
    float16 series = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    float16 tail = 0.5f * series * exp(-0.5f * x * x);
    return x < ALL(0) ? tail : 1 - tail;
}

INLINE float16 gelu(float16 x) { return x * normal_share(x); }

/* (1 + tanh(z)) / 2 is sigmoid(2z). */
INLINE float16 gelu_tanh(float16 x) { return x * sigmoid(TWICE_ROOT_OF_2_BY_PI * x * (1 + GELU_CUBE * x * x)); }

/* PoCL 3.1 gets the small lanes of a vector wrong if another is huge, so the two kinds go through the builtin apart. */
#define HUGE_ANGLE 0x1p23f
#define PERIODIC(name, builtin)                                                              \
    INLINE float16 name(float16 x) {                                                         \
        float16 y = builtin(fabs(x) < ALL(HUGE_ANGLE) ? x : ALL(0));                         \
        if (max_across(fabs(x)) < HUGE_ANGLE) return y + 0 * x; /* which keeps a NaN */      \
        return fabs(x) < ALL(HUGE_ANGLE) ? y : builtin(x);                                   \
    }
PERIODIC(sine, sin)
PERIODIC(cosine, cos)

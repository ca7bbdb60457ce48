/* A work-item is a stretch of the tensor. */
INLINE float16 held(float16 x, float low, float high) { return fmin(fmax(x, ALL(low)), ALL(high)); }

INLINE float16 apply(__constant gv_unary *p, float16 x) {
    switch (p->function) {
    case GV_CLIP: return held(x, p->alpha, p->beta);
    case GV_LEAKY_RELU: return x < ALL(0) ? x * p->alpha : x;
    case GV_HARD_SIGMOID: return held(x * p->alpha + p->beta, 0, 1);
    case GV_HARD_SWISH: return x * held(x * (1.0f / 6) + 0.5f, 0, 1);
    case GV_SIGMOID: return sigmoid(x);
    case GV_TANH: return tanh(x);
    case GV_SWISH: return x * sigmoid(x * p->alpha);
    case GV_GELU: return gelu(x);
    case GV_GELU_TANH: return gelu_tanh(x);
    case GV_ERF: return erf(x);
    case GV_EXP: return exp(x);
    case GV_LOG: return log(x);
    case GV_SQRT: return sqrt(x);
    case GV_RSQRT: return ALL(1) / sqrt(x);
    case GV_ABS: return fabs(x);
    case GV_NEG: return -x;
    case GV_SQUARE: return x * x;
    case GV_EXPM1: return expm1(x);
    case GV_LOG1P: return log1p(x);
    case GV_SIN: return sine(x);
    case GV_COS: return cosine(x);
    case GV_ATAN: return atan(x);
    case GV_FLOOR_STEP: return floor(x);
    case GV_RINT: return rint(x);
    case GV_TRUNCATE: return trunc(x);
    case GV_NONZERO: return x == ALL(0) ? ALL(0) : ALL(1);
    default: return x;
    }
}

__kernel void unary(__constant gv_unary *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0);
    if (item >= items) return;
    for (int at = item * GV_STRETCH, end = least(at + GV_STRETCH, p->count); at < end; at += LANES) {
        int count = least(LANES, end - at);
        store(&p->output, output, at, 1, count, apply(p, load(&p->input, input, at, 1, count) * p->input.factor));
    }
}

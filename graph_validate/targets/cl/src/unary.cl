/* A work-item is four neighbours. */
#define ROOT_OF_HALF 0.707106781f
#define TWICE_ROOT_OF_2_BY_PI 1.59576912f
#define GELU_CUBE 0.044715f

static float4 held(float4 x, float low, float high) { return fmin(fmax(x, ALL(low)), ALL(high)); }
static float4 sigmoid(float4 x) { return ALL(1) / (ALL(1) + exp(-x)); }

static float4 apply(__constant gv_unary *p, float4 x) {
    switch (p->function) {
    case GV_CLIP: return held(x, p->alpha, p->beta);
    case GV_LEAKY_RELU: return x < ALL(0) ? x * p->alpha : x;
    case GV_HARD_SIGMOID: return held(x * p->alpha + p->beta, 0, 1);
    case GV_HARD_SWISH: return x * held(x * (1.0f / 6) + 0.5f, 0, 1);
    case GV_SIGMOID: return sigmoid(x);
    case GV_TANH: return tanh(x);
    case GV_SWISH: return x * sigmoid(x * p->alpha);
    case GV_GELU: return x * (0.5f + 0.5f * erf(x * ROOT_OF_HALF));
    case GV_GELU_TANH: return x * sigmoid(TWICE_ROOT_OF_2_BY_PI * x * (1 + GELU_CUBE * x * x)); /* (1 + tanh(z)) / 2 */
    case GV_ERF: return erf(x);
    case GV_EXP: return exp(x);
    case GV_LOG: return log(x);
    case GV_SQRT: return sqrt(x);
    case GV_RSQRT: return ALL(1) / sqrt(x);
    case GV_ABS: return fabs(x);
    case GV_NEG: return -x;
    default: return x;
    }
}

__kernel void unary(__constant gv_unary *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), at = item * LANES, count = least(LANES, p->count - at);
    if (item < items) store(&p->output, output, at, 1, count, apply(p, load(&p->input, input, at, 1, count) * p->input.factor));
}

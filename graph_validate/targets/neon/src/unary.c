/* An item is a stretch of the tensor. */
#include "values.h"
#include "functions.h"
#include "stretch.h"

INLINE float32x4_t gate(float32x4_t x, float alpha, float beta) {
    return at_most(at_least(vmlaq_n_f32(ALL(beta), x, alpha), 0), 1);
}

INLINE float32x4_t apply(const gv_unary *p, float32x4_t x) {
    switch (p->function) {
    case GV_CLIP: return at_most(at_least(x, p->alpha), p->beta);
    case GV_LEAKY_RELU: return vbslq_f32(vcltq_f32(x, ALL(0)), vmulq_n_f32(x, p->alpha), x);
    case GV_HARD_SIGMOID: return gate(x, p->alpha, p->beta);
    case GV_HARD_SWISH: return vmulq_f32(x, gate(x, 1.0f / 6, 0.5f));
    case GV_SIGMOID: return sigmoid(x);
    case GV_TANH: return hyperbolic_tangent(x);
    case GV_SWISH: return vmulq_f32(x, sigmoid(vmulq_n_f32(x, p->alpha)));
    case GV_GELU: return gelu(x);
    case GV_GELU_TANH: return gelu_tanh(x);
    case GV_ERF: return error_function(x);
    case GV_EXP: return exponential(x);
    case GV_LOG: return logarithm(x);
    case GV_SQRT: return vsqrtq_f32(x);
    case GV_RSQRT: return vdivq_f32(ALL(1), vsqrtq_f32(x));
    case GV_ABS: return vabsq_f32(x);
    case GV_NEG: return vnegq_f32(x);
    case GV_SQUARE: return vmulq_f32(x, x);
    case GV_EXPM1: return exponential_less_one(x);
    case GV_LOG1P: return logarithm_of_one_plus(x);
    case GV_SIN: return sine(x, 0);
    case GV_COS: return sine(x, 1);
    case GV_ATAN: return arc_tangent(x);
    case GV_FLOOR_STEP: return vrndmq_f32(x);
    case GV_RINT: return vrndnq_f32(x);
    case GV_TRUNCATE: return vrndq_f32(x);
    case GV_NONZERO: return one_if(vmvnq_u32(vceqq_f32(x, ALL(0))));
    default: return x;
    }
}

static void one_stretch(const gv_argument *arguments, int number) {
    const gv_unary own = *(const gv_unary *)arguments[0].buffer, *p = &own; /* a copy that no store can alias */
    int first = number * GV_STRETCH, count = least(GV_STRETCH, p->count - first);
    stretch spare;
    const float *x = load_stretch(&p->input, arguments[1].buffer, first, 1, count, 0, spare);
    float *y = room_for(&p->output, arguments[2].buffer, first, 1, count, spare), factor = p->input.factor;
    FOR_EACH_VECTOR(at, count) vst1q_f32(y + at, apply(p, vmulq_n_f32(vld1q_f32(x + at), factor)));
    store_stretch(&p->output, arguments[2].buffer, first, 1, count, y);
}

const char *unary(const gv_argument *arguments) {
    const gv_unary *p = arguments[0].buffer;
    return for_each(p->threads, covering(p->count, GV_STRETCH), GV_STRETCH, one_stretch, arguments);
}

/* An item is one row. Its mean comes first, so that the variance cancels nothing. */
#include "values.h"

enum { PLAN, INPUT, WEIGHTS, BIAS, OUTPUT };

INLINE float32x4_t centred_at(const gv_norm *p, const void *input, int index, int count, float mean) {
    return or_else(vsubq_f32(load(&p->values, input, index, 1, count), vdupq_n_f32(mean)), count, 0);
}

static void one_row(const gv_argument *arguments, int row) {
    const gv_norm *p = arguments[PLAN].buffer;
    const void *input = arguments[INPUT].buffer;
    int start = row * p->length;
    float32x4_t sum = vdupq_n_f32(0), squares = vdupq_n_f32(0);
    for (int at = 0; p->centred && at < p->length; at += LANES)
        sum = vaddq_f32(sum, load(&p->values, input, start + at, 1, least(LANES, p->length - at)));
    float mean = vaddvq_f32(sum) / p->length;
    for (int at = 0; at < p->length; at += LANES) {
        float32x4_t centred = centred_at(p, input, start + at, least(LANES, p->length - at), mean);
        squares = vfmaq_f32(squares, centred, centred);
    }
    float inverse = 1 / sqrtf(vaddvq_f32(squares) / p->length + p->epsilon);
    for (int at = 0; at < p->length; at += LANES) {
        int count = least(LANES, p->length - at);
        float32x4_t normal = vmulq_n_f32(centred_at(p, input, start + at, count, mean), inverse);
        float32x4_t bias = p->has_bias ? load(&p->values, arguments[BIAS].buffer, at, 1, count) : vdupq_n_f32(0);
        float32x4_t result = vfmaq_f32(bias, normal, load(&p->values, arguments[WEIGHTS].buffer, at, 1, count));
        store(&p->output, arguments[OUTPUT].buffer, start + at, 1, count, result);
    }
}

const char *norm(const gv_argument *arguments) {
    const gv_norm *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows, p->length, one_row, arguments);
}

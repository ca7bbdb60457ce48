/* An item is one row. Its mean comes first, so that the variance cancels nothing. */
#include "values.h"
#include "stretch.h"

enum { PLAN, INPUT, WEIGHTS, BIAS, OUTPUT };

static void one_row(const gv_argument *arguments, int row) {
    const gv_norm *p = arguments[PLAN].buffer;
    int start = row * p->length;
    stretch spares[3];
#define TERMS(beyond) load_stretch(&p->values, arguments[INPUT].buffer, start + first, 1, count, beyond, spares[0])
    float32x4_t sums[4] = {ALL(0), ALL(0), ALL(0), ALL(0)}, squares[4] = {ALL(0), ALL(0), ALL(0), ALL(0)};
    FOR_EACH_STRETCH(first, count, p->centred ? p->length : 0) {
        const float *x = TERMS(0);
        FOR_EACH_PART(at, part, count) sums[part] = vaddq_f32(sums[part], vld1q_f32(x + at));
    }
    float mean = sum_of_parts(sums) / p->length;
    FOR_EACH_STRETCH(first, count, p->length) {
        const float *x = TERMS(mean);
        FOR_EACH_PART(at, part, count) {
            float32x4_t centred = vsubq_f32(vld1q_f32(x + at), ALL(mean));
            squares[part] = vfmaq_f32(squares[part], centred, centred);
        }
    }
    float inverse = 1 / sqrtf(sum_of_parts(squares) / p->length + p->epsilon);
    FOR_EACH_STRETCH(first, count, p->length) {
        const float *x = TERMS(mean), *w = load_stretch(&p->values, arguments[WEIGHTS].buffer, first, 1, count, 0, spares[1]);
        const float *bias = p->has_bias ? load_stretch(&p->values, arguments[BIAS].buffer, first, 1, count, 0, spares[2]) : NULL;
        float *y = room_for(&p->output, arguments[OUTPUT].buffer, start + first, 1, count, spares[0]);
        FOR_EACH_VECTOR(at, count) {
            float32x4_t normal = vmulq_n_f32(vsubq_f32(vld1q_f32(x + at), ALL(mean)), inverse);
            vst1q_f32(y + at, vfmaq_f32(bias ? vld1q_f32(bias + at) : ALL(0), normal, vld1q_f32(w + at)));
        }
        store_stretch(&p->output, arguments[OUTPUT].buffer, start + first, 1, count, y);
    }
}

const char *norm(const gv_argument *arguments) {
    const gv_norm *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows, p->length, one_row, arguments);
}

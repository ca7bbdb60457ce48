/* An item is a row: of all channels where those lie last, and else of one channel. */
#include "values.h"

enum { PLAN, INPUT, WEIGHTS, BIAS, MEAN, VARIANCE, OUTPUT };

INLINE int row_length(const gv_batch_norm *p) { return p->inner == 1 ? p->channels : p->inner; }

static void one_row(const gv_argument *arguments, int row) {
    const gv_batch_norm *p = arguments[PLAN].buffer;
    int length = row_length(p), step = p->inner == 1;
    for (int at = 0; at < length; at += LANES) {
        int count = least(LANES, length - at), channel = step ? at : row % p->channels;
#define CONSTANT(role) load(&p->values, arguments[role].buffer, channel, step, count)
        float32x4_t centred = vsubq_f32(load(&p->values, arguments[INPUT].buffer, row * length + at, 1, count), CONSTANT(MEAN));
        float32x4_t normal = vdivq_f32(centred, vsqrtq_f32(vaddq_f32(CONSTANT(VARIANCE), vdupq_n_f32(p->epsilon))));
        float32x4_t result = vfmaq_f32(p->has_bias ? CONSTANT(BIAS) : vdupq_n_f32(0), normal, p->has_weights ? CONSTANT(WEIGHTS) : ALL(1));
        store(&p->output, arguments[OUTPUT].buffer, row * length + at, 1, count, result);
    }
}

const char *batch_norm(const gv_argument *arguments) {
    const gv_batch_norm *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->outer * p->channels * p->inner / row_length(p), row_length(p), one_row, arguments);
}

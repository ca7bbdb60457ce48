/* An item is one row. Its mean comes first, so that the variance cancels nothing. */
#include "values.h"
#include "stretch.h"

enum { PLAN, INPUT, OTHER, WEIGHTS, BIAS, OUTPUT };

/* Each stretch of the row, with its `start` in the input and its `place` among the weights. */
#define FOR_EACH_PIECE(runs)                                                                                     \
    for (int run = 0; run < (runs); run++)                                                                       \
        for (int start = own.first + places_at(&p->by_run, run).first, place = own.second + places_at(&p->by_run, run).second, \
                 left = p->length, count; (count = least(GV_STRETCH, left)) > 0;                                 \
             left -= count, start += count, place += count * p->weights_step)

/* Those past `count` hold `beyond`. */
INLINE const float *terms(const gv_argument *arguments, int start, int count, float beyond, stretch *spares) {
    const gv_norm *p = arguments[PLAN].buffer;
    const float *x = load_stretch(&p->values, arguments[INPUT].buffer, start, 1, count, beyond, spares[0]);
    if (!p->adds) return x;
    const float *other = load_stretch(&p->values, arguments[OTHER].buffer, start, 1, count, 0, spares[1]);
    FOR_EACH_PART(at, part, count) vst1q_f32(spares[0] + at, vaddq_f32(vld1q_f32(x + at), vld1q_f32(other + at)));
    return spares[0];
}

static void one_row(const gv_argument *arguments, int row) {
    const gv_norm *p = arguments[PLAN].buffer;
    gv_places own = places_at(&p->by_row, row);
    int size = p->runs * p->length;
    stretch spares[3];
    float32x4_t sums[4] = {ALL(0), ALL(0), ALL(0), ALL(0)}, squares[4] = {ALL(0), ALL(0), ALL(0), ALL(0)};
    FOR_EACH_PIECE(p->centred ? p->runs : 0) {
        const float *x = terms(arguments, start, count, 0, spares);
        FOR_EACH_PART(at, part, count) sums[part] = vaddq_f32(sums[part], vld1q_f32(x + at));
    }
    float mean = sum_of_parts(sums) / size;
    FOR_EACH_PIECE(p->runs) {
        const float *x = terms(arguments, start, count, mean, spares);
        FOR_EACH_PART(at, part, count) {
            float32x4_t centred = vsubq_f32(vld1q_f32(x + at), ALL(mean));
            squares[part] = vfmaq_f32(squares[part], centred, centred);
        }
    }
    float inverse = 1 / sqrtf(sum_of_parts(squares) / size + p->epsilon);
    FOR_EACH_PIECE(p->runs) {
        const float *x = terms(arguments, start, count, mean, spares);
        if (p->adds) store_stretch(&p->output, arguments[OUTPUT].buffer, p->rows * size + start, 1, count, x);
        const float *w = p->has_weights ? load_stretch(&p->values, arguments[WEIGHTS].buffer, place, p->weights_step, count, 0, spares[1]) : NULL;
        const float *bias = p->has_bias ? load_stretch(&p->values, arguments[BIAS].buffer, place, p->weights_step, count, 0, spares[2]) : NULL;
        float *y = room_for(&p->output, arguments[OUTPUT].buffer, start, 1, count, spares[0]);
        FOR_EACH_VECTOR(at, count) {
            float32x4_t normal = vmulq_n_f32(vsubq_f32(vld1q_f32(x + at), ALL(mean)), inverse);
            vst1q_f32(y + at, vfmaq_f32(bias ? vld1q_f32(bias + at) : ALL(0), normal, w ? vld1q_f32(w + at) : ALL(1)));
        }
        store_stretch(&p->output, arguments[OUTPUT].buffer, start, 1, count, y);
    }
}

const char *norm(const gv_argument *arguments) {
    const gv_norm *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows, (size_t)p->runs * p->length, one_row, arguments);
}

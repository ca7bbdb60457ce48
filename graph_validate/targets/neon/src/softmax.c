/* Vectors run along the row where its terms are neighbours. Elsewhere each lane is a row of its own. */
#include "values.h"
#include "functions.h"

INLINE float32x4_t terms_at(const gv_argument *arguments, int index, int count) {
    const gv_softmax *p = arguments[0].buffer;
    return or_else(load(&p->input, arguments[1].buffer, index, 1, count), count, -INFINITY);
}

static void one_row_or_four(const gv_argument *arguments, int index) {
    const gv_softmax *p = arguments[0].buffer;
    int along = p->inner == 1, first = index % vectors(p->inner) * LANES, size = p->length * p->inner;
    int start = index / vectors(p->inner) * size + first, end = start + size, step = along ? LANES : p->inner;
    int lanes = along ? LANES : least(LANES, p->inner - first);
    float32x4_t top = ALL(-INFINITY), sum = ALL(0);
    for (int at = start; at < end; at += step) top = vmaxq_f32(top, terms_at(arguments, at, least(lanes, end - at)));
    if (along) top = ALL(vmaxvq_f32(top));
    for (int at = start; at < end; at += step)
        sum = vaddq_f32(sum, exponential(vmulq_n_f32(vsubq_f32(terms_at(arguments, at, least(lanes, end - at)), top), p->input.factor)));
    if (along) sum = ALL(vaddvq_f32(sum));
    if (p->logarithm) sum = logarithm(sum);
    for (int at = start; at < end; at += step) {
        int count = least(lanes, end - at);
        float32x4_t logits = vmulq_n_f32(vsubq_f32(terms_at(arguments, at, count), top), p->input.factor);
        store(&p->output, arguments[2].buffer, at, 1, count, p->logarithm ? vsubq_f32(logits, sum) : vdivq_f32(exponential(logits), sum));
    }
}

const char *softmax(const gv_argument *arguments) {
    const gv_softmax *p = arguments[0].buffer;
    return for_each(p->threads, p->outer * vectors(p->inner), p->length, one_row_or_four, arguments);
}

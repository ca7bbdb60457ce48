/* An item is one row. */
#include "values.h"
#include "functions.h"
#include "stretch.h"

enum { PLAN, INPUT, OUTPUT };

/* Returns their sum. */
static float fill_powers(const float *x, int count, float top, float factor, float *powers) {
    float32x4_t sum = ALL(0);
    FOR_EACH_VECTOR(at, count) {
        float32x4_t power = decay(vmulq_n_f32(vsubq_f32(vld1q_f32(x + at), ALL(top)), factor));
        vst1q_f32(powers + at, power);
        sum = vaddq_f32(sum, power);
    }
    return vaddvq_f32(sum);
}

static void one_row(const gv_argument *arguments, int row) {
    const gv_softmax *p = arguments[PLAN].buffer;
    int step = p->inner, start = row / step * p->length * step + row % step;
    float factor = p->input.factor, sum = 0;
    stretch spare, powers;
#define TERMS load_stretch(&p->input, arguments[INPUT].buffer, start + first * step, step, count, -INFINITY, spare)
    float32x4_t tops[4] = {ALL(-INFINITY), ALL(-INFINITY), ALL(-INFINITY), ALL(-INFINITY)};
    FOR_EACH_STRETCH(first, count, p->length) {
        const float *x = TERMS;
        FOR_EACH_PART(at, part, count) tops[part] = larger(tops[part], vld1q_f32(x + at));
    }
    float top = vmaxvq_f32(larger(larger(tops[0], tops[1]), larger(tops[2], tops[3])));
    FOR_EACH_STRETCH(first, count, p->length) sum += fill_powers(TERMS, count, top, factor, powers);
    float32x4_t by_sum = p->logarithm ? logarithm(ALL(sum)) : ALL(1 / sum);
    FOR_EACH_STRETCH(first, count, p->length) {
        float *y = room_for(&p->output, arguments[OUTPUT].buffer, start + first * step, step, count, spare);
        if (p->logarithm) {
            const float *x = TERMS;
            FOR_EACH_VECTOR(at, count) vst1q_f32(y + at, vsubq_f32(vmulq_n_f32(vsubq_f32(vld1q_f32(x + at), ALL(top)), factor), by_sum));
        } else {
            if (p->length > GV_STRETCH) fill_powers(TERMS, count, top, factor, powers); /* a short row's are still there */
            FOR_EACH_VECTOR(at, count) vst1q_f32(y + at, vmulq_f32(vld1q_f32(powers + at), by_sum));
        }
        store_stretch(&p->output, arguments[OUTPUT].buffer, start + first * step, step, count, y);
    }
}

const char *softmax(const gv_argument *arguments) {
    const gv_softmax *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->outer * p->inner, p->length, one_row, arguments);
}

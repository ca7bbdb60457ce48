/* An item is one head of one token. */
#include "values.h"
#include "functions.h"

enum { PLAN, INPUT, POSITIONS, OUTPUT };

static void one_head(const gv_argument *arguments, int row) {
    static const float lane_numbers[LANES] = {0, 1, 2, 3};
    const gv_rope *p = arguments[PLAN].buffer;
    const void *input = arguments[INPUT].buffer;
    void *output = arguments[OUTPUT].buffer;
    float position = ((const int32_t *)arguments[POSITIONS].buffer)[row / p->inner % p->tokens];
    for (int pair = 0; pair < p->pairs; pair += LANES) {
        int at = row * p->size + pair * p->step, count = least(LANES, p->pairs - pair);
        float32x4_t speeds = exponential(vmulq_n_f32(vaddq_f32(ALL(pair), vld1q_f32(lane_numbers)), p->log_ratio));
        float32x4_t angles = vmulq_n_f32(speeds, position), sines = sine(angles, 0), cosines = sine(angles, 1);
        float32x4_t a = load(&p->values, input, at, p->step, count), b = load(&p->values, input, at + p->partner, p->step, count);
        store(&p->output, output, at, p->step, count, vmlsq_f32(vmulq_f32(a, cosines), b, sines));
        store(&p->output, output, at + p->partner, p->step, count, vmlaq_f32(vmulq_f32(a, sines), b, cosines));
    }
    for (int at = row * p->size + 2 * p->pairs, count; (count = least(LANES, (row + 1) * p->size - at)) > 0; at += LANES)
        store(&p->output, output, at, 1, count, load(&p->values, input, at, 1, count));
}

const char *rope(const gv_argument *arguments) {
    const gv_rope *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows, p->size, one_head, arguments);
}

/* An item is a stretch of a row of the output. */
#include "values.h"
#include "functions.h"
#include "stretch.h"

enum { PLAN, INPUT, OTHER, OUTPUT };

static void one_stretch(const gv_argument *arguments, int number) {
    const gv_gated *p = arguments[PLAN].buffer;
    int row = number / covering(p->length, GV_STRETCH), first = number % covering(p->length, GV_STRETCH) * GV_STRETCH;
    int from = row * p->row_step + first, to = row * p->length + first, count = least(GV_STRETCH, p->length - first), function = p->function;
    stretch spares[2];
    const float *gates = load_stretch(&p->values, arguments[INPUT].buffer, from + p->gates_start, 1, count, 0, spares[0]);
    const float *values = load_stretch(&p->values, arguments[p->split ? OTHER : INPUT].buffer, from + p->values_start, 1, count, 0, spares[1]);
    float *y = room_for(&p->output, arguments[OUTPUT].buffer, to, 1, count, spares[0]);
    FOR_EACH_VECTOR(at, count) {
        float32x4_t x = vld1q_f32(gates + at);
        x = function == GV_SWISH ? vmulq_f32(x, sigmoid(x)) : function == GV_GELU ? gelu(x) : gelu_tanh(x);
        vst1q_f32(y + at, vmulq_f32(x, vld1q_f32(values + at)));
    }
    store_stretch(&p->output, arguments[OUTPUT].buffer, to, 1, count, y);
}

const char *gated(const gv_argument *arguments) {
    const gv_gated *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows * covering(p->length, GV_STRETCH), least(p->length, GV_STRETCH), one_stretch, arguments);
}

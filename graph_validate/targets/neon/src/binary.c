/* An item is a stretch of the output. Within it, vectors run along the last axis. */
#include "values.h"
#include "functions.h"

#define STRETCH 1024

/* A negative base needs a whole exponent, and keeps its sign under an odd one. */
INLINE float32x4_t power(float32x4_t base, float32x4_t exponent) {
    float32x4_t size = exponential(vmulq_f32(exponent, logarithm(vabsq_f32(base)))), half = vmulq_n_f32(exponent, 0.5f);
    uint32x4_t whole = vceqq_f32(vrndnq_f32(exponent), exponent), even = vceqq_f32(vrndnq_f32(half), half);
    uint32x4_t gives_one = vorrq_u32(vceqq_f32(exponent, ALL(0)), vceqq_f32(vabsq_f32(base), ALL(1)));
    size = vbslq_f32(gives_one, ALL(1), size);
    uint32x4_t has_no_root = vbicq_u32(vandq_u32(vcltq_f32(base, ALL(0)), vcgtq_f32(base, ALL(-INFINITY))), whole);
    return vbslq_f32(has_no_root, ALL(NAN), vbslq_f32(vbicq_u32(whole, even), with_sign_of(size, base), size));
}

INLINE float32x4_t apply(int function, float32x4_t a, float32x4_t b) {
    switch (function) {
    case GV_ADD: return vaddq_f32(a, b);
    case GV_SUB: return vsubq_f32(a, b);
    case GV_MUL: return vmulq_f32(a, b);
    case GV_DIV: return vdivq_f32(a, b);
    case GV_POW: return power(a, b);
    case GV_MINIMUM: return vminq_f32(a, b);
    case GV_MAXIMUM: return vmaxq_f32(a, b);
    case GV_SQUARED_DIFFERENCE: return vmulq_f32(vsubq_f32(a, b), vsubq_f32(a, b));
    default: return vbslq_f32(vcltq_f32(a, ALL(0)), vmulq_f32(a, b), a);
    }
}

static void one_stretch(const gv_argument *arguments, int stretch) {
    const gv_binary *p = arguments[0].buffer;
    int length = p->walk.sizes[GV_RANK - 1], a_step = p->walk.first_steps[GV_RANK - 1], b_step = p->walk.second_steps[GV_RANK - 1];
    int at = stretch * STRETCH, end = least(at + STRETCH, p->count);
    while (at < end) {
        gv_places from = places_at(&p->walk, at);
        for (int row_end = least(at - at % length + length, end); at < row_end;) {
            int count = least(LANES, row_end - at);
            float32x4_t a = load_real(&p->input, arguments[1].buffer, from.first, a_step, count);
            float32x4_t b = load_real(&p->other, arguments[2].buffer, from.second, b_step, count);
            store(&p->output, arguments[3].buffer, at, 1, count, apply(p->function, a, b));
            at += count;
            from.first += count * a_step;
            from.second += count * b_step;
        }
    }
}

const char *binary(const gv_argument *arguments) {
    const gv_binary *p = arguments[0].buffer;
    return for_each(p->threads, (p->count + STRETCH - 1) / STRETCH, STRETCH, one_stretch, arguments);
}

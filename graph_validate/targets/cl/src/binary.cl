/* A work-item is a stretch along the last axis. */
INLINE float16 apply(int function, float16 a, float16 b) {
    switch (function) {
    case GV_ADD: return a + b;
    case GV_SUB: return a - b;
    case GV_MUL: return a * b;
    case GV_DIV: return a / b;
    case GV_POW: return pow(a, b);
    case GV_MINIMUM: return fmin(a, b);
    case GV_MAXIMUM: return fmax(a, b);
    case GV_SQUARED_DIFFERENCE: return (a - b) * (a - b);
    default: return a < ALL(0) ? a * b : a;
    }
}

__kernel void binary(__constant gv_binary *p, TENSOR input, TENSOR other, __global uchar *output, int items) {
    int item = get_global_id(0), length = p->walk.sizes[GV_RANK - 1], row = item / covering(length, GV_STRETCH);
    if (item >= items) return;
    int first = (item - row * covering(length, GV_STRETCH)) * GV_STRETCH, start = row * length + first;
    int a_step = p->walk.first_steps[GV_RANK - 1], b_step = p->walk.second_steps[GV_RANK - 1];
    gv_places from = places_at(&p->walk, start);
    for (int at = 0, end = least(GV_STRETCH, length - first); at < end; at += LANES) {
        int count = least(LANES, end - at);
        float16 a = load(&p->input, input, from.first + at * a_step, a_step, count) * p->input.factor;
        float16 b = load(&p->other, other, from.second + at * b_step, b_step, count) * p->other.factor;
        store(&p->output, output, start + at, 1, count, apply(p->function, a, b));
    }
}

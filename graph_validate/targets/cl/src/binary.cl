/* A work-item is four neighbours along the last axis. */
static float4 apply(int function, float4 a, float4 b) {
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
    int item = get_global_id(0), length = p->walk.sizes[GV_RANK - 1], row = item / vectors(length);
    if (item >= items) return;
    int column = (item - row * vectors(length)) * LANES, count = least(LANES, length - column);
    gv_places from = places_at(&p->walk, row * length + column);
    float4 a = load(&p->input, input, from.first, p->walk.first_steps[GV_RANK - 1], count) * p->input.factor;
    float4 b = load(&p->other, other, from.second, p->walk.second_steps[GV_RANK - 1], count) * p->other.factor;
    store(&p->output, output, row * length + column, 1, count, apply(p->function, a, b));
}

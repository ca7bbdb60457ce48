/* A work-item is LANES outputs of a row. */
__kernel void gated(__constant gv_gated *p, TENSOR input, TENSOR other, __global uchar *output, int items) {
    int item = get_global_id(0), row = item / vectors(p->length), first = item % vectors(p->length) * LANES;
    if (item >= items) return;
    int from = row * p->row_step + first, count = least(LANES, p->length - first);
    float16 x = load(&p->values, input, from + p->gates_start, 1, count);
    if (p->function == GV_SWISH) x *= sigmoid(x);
    else x = p->function == GV_GELU ? gelu(x) : gelu_tanh(x);
    x *= load(&p->values, p->split ? other : input, from + p->values_start, 1, count);
    store(&p->output, output, row * p->length + first, 1, count, x);
}

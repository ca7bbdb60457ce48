/* A work-item is one row. */
static float term_at(__constant gv_softmax *p, __global const uchar *input, int index, float top) {
    return exp((load(&p->input, input, index) - top) * p->input_factor);
}

__kernel void softmax(__constant gv_softmax *p, __global const uchar *input, __global uchar *output, int items) {
    int item = get_global_id(0), size = p->length * p->inner, outer = item / p->inner;
    if (item >= items) return;
    int start = outer * size + item - outer * p->inner, end = start + size;
    float top = -INFINITY, sum = 0;
    for (int at = start; at < end; at += p->inner) top = fmax(top, load(&p->input, input, at));
    for (int at = start; at < end; at += p->inner) sum += term_at(p, input, at, top);
    for (int at = start; at < end; at += p->inner)
        store(&p->output, output, at, term_at(p, input, at, top) / sum * p->output_factor);
}

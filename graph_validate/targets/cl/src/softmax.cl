/* A work-item is one row where its terms are neighbours, and else LANES rows, one in each lane. */
__kernel void softmax(__constant gv_softmax *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), along = p->inner == 1, outer = item / vectors(p->inner), size = p->length * p->inner;
    if (item >= items) return;
    int first = (item - outer * vectors(p->inner)) * LANES, start = outer * size + first, end = start + size;
    int step = along ? LANES : p->inner, lanes = along ? LANES : least(LANES, p->inner - first);
#define TERMS load_or(&p->input, input, at, 1, least(lanes, end - at), -INFINITY)
    float16 top = ALL(-INFINITY), sum = ALL(0);
    for (int at = start; at < end; at += step) top = larger(top, TERMS);
    if (along) top = ALL(max_across(top));
    for (int at = start; at < end; at += step) sum += exp((TERMS - top) * p->input.factor);
    if (along) sum = ALL(sum_across(sum));
    sum = p->logarithm ? log(sum) : 1 / sum;
    for (int at = start; at < end; at += step) {
        float16 logits = (TERMS - top) * p->input.factor;
        store(&p->output, output, at, 1, least(lanes, end - at), p->logarithm ? logits - sum : exp(logits) * sum);
    }
}

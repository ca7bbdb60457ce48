/* A work-item is one row. Its mean comes first, so that the variance cancels nothing. */
__kernel void norm(__constant gv_norm *p, TENSOR input, TENSOR weights, TENSOR bias, __global uchar *output, int items) {
    int row = get_global_id(0), start = row * p->length;
    if (row >= items) return;
#define COUNT least(LANES, p->length - at)
    float16 sum = ALL(0), squares = ALL(0);
    for (int at = 0; p->centred && at < p->length; at += LANES) sum += load(&p->values, input, start + at, 1, COUNT);
    float mean = sum_across(sum) / p->length;
    for (int at = 0; at < p->length; at += LANES) {
        float16 centred = load_or(&p->values, input, start + at, 1, COUNT, mean) - mean;
        squares += centred * centred;
    }
    float inverse = 1 / sqrt(sum_across(squares) / p->length + p->epsilon);
    for (int at = 0; at < p->length; at += LANES) {
        float16 result = (load(&p->values, input, start + at, 1, COUNT) - mean) * inverse * load(&p->values, weights, at, 1, COUNT);
        if (p->has_bias) result += load(&p->values, bias, at, 1, COUNT);
        store(&p->output, output, start + at, 1, COUNT, result);
    }
}

/* Each vector of the row, with its `start` in the input and its `place` among the weights. */
#define FOR_EACH_PIECE(runs)                                                                                                   \
    for (int run = 0; run < (runs); run++)                                                                                     \
        for (int start = own.first + places_at(&p->by_run, run).first, place = own.second + places_at(&p->by_run, run).second, \
                 left = p->length, count; (count = least(LANES, left)) > 0;                                                    \
             left -= LANES, start += LANES, place += LANES * p->weights_step)

/* The lanes past `count` hold `spare`. */
INLINE float16 terms(__constant gv_norm *p, TENSOR input, TENSOR other, int start, int count, float spare) {
    float16 x = load_or(&p->values, input, start, 1, count, spare);
    return p->adds ? x + load(&p->values, other, start, 1, count) : x;
}

/* A work-item is one row. Its mean comes first, so that the variance cancels nothing. */
__kernel void norm(__constant gv_norm *p, TENSOR input, TENSOR other, TENSOR weights, TENSOR bias, __global uchar *output, int items) {
    int row = get_global_id(0), size = p->runs * p->length;
    if (row >= items) return;
    gv_places own = places_at(&p->by_row, row);
    float16 sum = ALL(0), squares = ALL(0);
    FOR_EACH_PIECE(p->centred ? p->runs : 0) sum += terms(p, input, other, start, count, 0);
    float mean = sum_across(sum) / size;
    FOR_EACH_PIECE(p->runs) {
        float16 centred = terms(p, input, other, start, count, mean) - mean;
        squares += centred * centred;
    }
    float inverse = 1 / sqrt(sum_across(squares) / size + p->epsilon);
    FOR_EACH_PIECE(p->runs) {
        float16 x = terms(p, input, other, start, count, 0), result = (x - mean) * inverse;
        if (p->adds) store(&p->output, output, p->rows * size + start, 1, count, x);
        if (p->has_weights) result *= load(&p->values, weights, place, p->weights_step, count);
        if (p->has_bias) result += load(&p->values, bias, place, p->weights_step, count);
        store(&p->output, output, start, 1, count, result);
    }
}

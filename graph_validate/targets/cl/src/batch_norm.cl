/* A work-item is LANES neighbours: LANES channels where those lie last, and else LANES values of one channel. */
__kernel void batch_norm(__constant gv_batch_norm *p, TENSOR input, TENSOR weights, TENSOR bias, TENSOR mean,
                         TENSOR variance, __global uchar *output, int items) {
    int item = get_global_id(0), step = p->inner == 1, length = step ? p->channels : p->inner, row = item / vectors(length);
    if (item >= items) return;
    int at = (item - row * vectors(length)) * LANES, count = least(LANES, length - at), channel = step ? at : row % p->channels;
#define CONSTANT(tensor) load(&p->values, tensor, channel, step, count)
    float16 centred = load(&p->values, input, row * length + at, 1, count) - CONSTANT(mean);
    float16 result = centred / sqrt(CONSTANT(variance) + p->epsilon);
    if (p->has_weights) result *= CONSTANT(weights);
    store(&p->output, output, row * length + at, 1, count, p->has_bias ? result + CONSTANT(bias) : result);
}

/* A work-item is one head of one token. */
__kernel void rope(__constant gv_rope *p, TENSOR input, __global const int *positions, __global uchar *output, int items) {
    int row = get_global_id(0);
    if (row >= items) return;
    float position = positions[row / p->inner % p->tokens];
    for (int pair = 0; pair < p->pairs; pair += LANES) {
        int at = row * p->size + pair * p->step, count = least(LANES, p->pairs - pair);
        float16 angles = position * exp(convert_float16(pair + LANE_NUMBERS) * p->log_ratio), sines = sine(angles), cosines = cosine(angles);
        float16 a = load(&p->values, input, at, p->step, count), b = load(&p->values, input, at + p->partner, p->step, count);
        store(&p->output, output, at, p->step, count, a * cosines - b * sines);
        store(&p->output, output, at + p->partner, p->step, count, a * sines + b * cosines);
    }
    for (int at = row * p->size + 2 * p->pairs; at < (row + 1) * p->size; at++) store_one(&p->output, output, at, load_one(&p->values, input, at));
}

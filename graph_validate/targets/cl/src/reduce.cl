/* A work-item is one output where its terms are neighbours, and else LANES outputs, one in each lane. */
#define LAST (GV_RANK - 1)

__kernel void reduce(__constant gv_reduce *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), along = p->reduced.first_steps[LAST] == 1, width = along ? 1 : p->kept.sizes[LAST];
    if (item >= items) return;
    int row = item / vectors(width), column = (item - row * vectors(width)) * LANES, outputs = least(LANES, width - column);
    int start = places_at(&p->kept, row * width + column).first, length = p->reduced.sizes[LAST];
    float16 top = ALL(-INFINITY);
    TOTALS(sums, codes);
    for (int run = 0; run < p->terms; run += length) {
        int first = start + places_at(&p->reduced, run).first;
        for (int term = 0; term < length; term += along ? LANES : 1) {
            int at = first + term * p->reduced.first_steps[LAST], count = along ? least(LANES, length - term) : outputs;
            if (p->sums) add_terms(&sums, codes, &p->input, input, at, 1, count);
            else top = larger(top, load_or(&p->input, input, at, 1, count, -INFINITY));
        }
    }
    if (along) {
        top = ALL(max_across(top));
        sums = ALL(sum_across(sums));
        for (int lane = 1; lane < LANES; lane++) codes[0] += codes[lane];
    }
    store(&p->output, output, row * width + column, 1, outputs, p->sums ? as_floats(sums, codes, &p->input) : top);
}

/* A work-item is one output where its terms are neighbours, and else four outputs, one in each lane. */
#define LAST (GV_RANK - 1)

__kernel void reduce(__constant gv_reduce *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), along = p->reduced.first_steps[LAST] == 1, width = along ? 1 : p->kept.sizes[LAST];
    if (item >= items) return;
    int row = item / vectors(width), column = (item - row * vectors(width)) * LANES, outputs = least(LANES, width - column);
    int start = places_at(&p->kept, row * width + column).first, length = p->reduced.sizes[LAST];
    float4 top = ALL(-INFINITY);
    totals sums = NO_TOTALS;
    for (int run = 0; run < p->terms; run += length) {
        int first = start + places_at(&p->reduced, run).first;
        for (int term = 0; term < length; term += along ? LANES : 1) {
            int at = first + term * p->reduced.first_steps[LAST], count = along ? least(LANES, length - term) : outputs;
            if (p->sums) add_terms(&sums, &p->input, input, at, 1, count);
            else top = fmax(top, load_or(&p->input, input, at, 1, count, -INFINITY));
        }
    }
    if (along) {
        top = ALL(max_across(top));
        sums.floats = ALL(sum_across(sums.floats));
        sums.codes = (long4)(sums.codes.s0 + sums.codes.s1 + sums.codes.s2 + sums.codes.s3);
    }
    store(&p->output, output, row * width + column, 1, outputs, p->sums ? as_floats(&sums, &p->input) : top);
}

/* A work-item is four channels of one output pixel. */
__kernel void pool(__constant gv_pool *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), number = item / vectors(p->to.channels);
    if (item >= items) return;
    int c = (item - number * vectors(p->to.channels)) * LANES, count = least(LANES, p->to.channels - c);
    gv_pixel pixel = pixel_at(&p->to, number);
    gv_span rows = span_of(&p->y, pixel.y, p->from.height, p->counts_padding);
    gv_span columns = span_of(&p->x, pixel.x, p->from.width, p->counts_padding);
    float4 result = ALL(-INFINITY);
    totals sums = NO_TOTALS;
    for (int y = rows.first; y < rows.end; y++)
        for (int x = columns.first; x < columns.end; x++) {
            int at = place_of(&p->from, pixel.image, y, x, c);
            if (p->averages) add_terms(&sums, &p->input, input, at, p->from.channel_step, count);
            else result = fmax(result, load(&p->input, input, at, p->from.channel_step, count));
        }
    if (p->averages) result = as_floats(&sums, &p->input) / ALL(rows.counted * columns.counted);
    store(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, c), p->to.channel_step, count, result);
}

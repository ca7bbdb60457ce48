/* A work-item is one pixel of the output. Vectors run along the channels. */
__kernel void pool(__constant gv_pool *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), channels = p->to.channels, step = p->from.channel_step;
    if (item >= items) return;
    gv_pixel pixel = pixel_at(&p->to, item);
    gv_span rows = span_of(&p->y, pixel.y, p->from.height, p->counts_padding);
    gv_span columns = span_of(&p->x, pixel.x, p->from.width, p->counts_padding);
#define FOR_EACH_TAP                              \
    for (int y = rows.first; y < rows.end; y++) \
        for (int x = columns.first, at = place_of(&p->from, pixel.image, y, x, c); x < columns.end; x++, at += p->from.pixel_step)
    for (int c = 0; c < channels; c += LANES) {
        int count = least(LANES, channels - c);
        float16 result = ALL(-INFINITY);
        if (p->averages) {
            TOTALS(sums, codes);
            FOR_EACH_TAP add_terms(&sums, codes, &p->input, input, at, step, count);
            result = as_floats(sums, codes, &p->input) / ALL(rows.counted * columns.counted);
        } else
            FOR_EACH_TAP result = larger(result, load(&p->input, input, at, step, count));
        store(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, c), p->to.channel_step, count, result);
    }
}

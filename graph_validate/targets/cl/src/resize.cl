/* A work-item is LANES channels of one output pixel. */

/* Not mix(), whose difference can overflow. */
INLINE float16 between(float16 a, float16 b, float share) { return a * (1 - share) + b * share; }

__kernel void resize(__constant gv_resize *p, TENSOR input, __global uchar *output, int items) {
    int item = get_global_id(0), number = item / vectors(p->to.channels);
    if (item >= items) return;
    int c = (item - number * vectors(p->to.channels)) * LANES, count = least(LANES, p->to.channels - c);
    gv_pixel pixel = pixel_at(&p->to, number);
    gv_neighbours y = neighbours_of(&p->y, pixel.y, p->from.height), x = neighbours_of(&p->x, pixel.x, p->from.width);
#define AT(row, column) load(&p->input, input, place_of(&p->from, pixel.image, row, column, c), p->from.channel_step, count)
    float16 result = AT(y.low, x.low);
    if (p->bilinear)
        result = between(between(result, AT(y.low, x.high), x.share), between(AT(y.high, x.low), AT(y.high, x.high), x.share), y.share);
    store(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, c), p->to.channel_step, count, result);
}

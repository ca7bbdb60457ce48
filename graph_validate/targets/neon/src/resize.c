/* An item is one pixel of the output. Vectors run along the channels. */
#include "values.h"

/* Not a + (b - a) * share, whose difference can overflow. */
INLINE float32x4_t between(float32x4_t a, float32x4_t b, float share) { return vmlaq_n_f32(vmulq_n_f32(a, 1 - share), b, share); }

static void one_pixel(const gv_argument *arguments, int number) {
    const gv_resize *p = arguments[0].buffer;
    gv_pixel pixel = pixel_at(&p->to, number);
    gv_neighbours y = neighbours_of(&p->y, pixel.y, p->from.height), x = neighbours_of(&p->x, pixel.x, p->from.width);
    for (int c = 0; c < p->to.channels; c += LANES) {
        int count = least(LANES, p->to.channels - c);
#define AT(row, column) \
    load(&p->input, arguments[1].buffer, place_of(&p->from, pixel.image, row, column, c), p->from.channel_step, count)
        float32x4_t result = AT(y.low, x.low);
        if (p->bilinear)
            result = between(between(result, AT(y.low, x.high), x.share), between(AT(y.high, x.low), AT(y.high, x.high), x.share), y.share);
        store(&p->output, arguments[2].buffer, place_of(&p->to, pixel.image, pixel.y, pixel.x, c), p->to.channel_step, count, result);
    }
}

const char *resize(const gv_argument *arguments) {
    const gv_resize *p = arguments[0].buffer;
    return for_each(p->threads, p->batch * p->to.height * p->to.width, p->to.channels, one_pixel, arguments);
}

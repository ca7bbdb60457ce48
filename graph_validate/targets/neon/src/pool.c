/* An item is one pixel of the output. Vectors run along the channels. */
#include "values.h"
#include "totals.h"

static void one_pixel(const gv_argument *arguments, int number) {
    const gv_pool *p = arguments[0].buffer;
    const void *input = arguments[1].buffer;
    gv_pixel pixel = pixel_at(&p->to, number);
    gv_span rows = span_of(&p->y, pixel.y, p->from.height, p->counts_padding);
    gv_span columns = span_of(&p->x, pixel.x, p->from.width, p->counts_padding);
    for (int c = 0; c < p->to.channels; c += LANES) {
        int count = least(LANES, p->to.channels - c);
        float32x4_t result = vdupq_n_f32(-INFINITY);
        totals sums = no_totals();
        for (int y = rows.first; y < rows.end; y++)
            for (int x = columns.first; x < columns.end; x++) {
                int at = place_of(&p->from, pixel.image, y, x, c);
                if (p->averages) add_terms(&sums, &p->input, input, at, p->from.channel_step, count);
                else result = vmaxq_f32(result, load(&p->input, input, at, p->from.channel_step, count));
            }
        if (p->averages) result = vdivq_f32(as_floats(sums, &p->input), vdupq_n_f32(rows.counted * columns.counted));
        store(&p->output, arguments[2].buffer, place_of(&p->to, pixel.image, pixel.y, pixel.x, c), p->to.channel_step, count, result);
    }
}

const char *pool(const gv_argument *arguments) {
    const gv_pool *p = arguments[0].buffer;
    size_t terms = (size_t)p->to.channels * p->y.size * p->x.size;
    return for_each(p->threads, p->batch * p->to.height * p->to.width, terms, one_pixel, arguments);
}

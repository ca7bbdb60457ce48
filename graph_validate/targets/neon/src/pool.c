/* An item is one pixel of the output. Vectors run along the channels. */
#include "values.h"
#include "stretch.h"
#include "totals.h"

enum { PLAN, INPUT, OUTPUT };

typedef struct {
    gv_span rows, columns;
    int start; /* the place of the image's first pixel, at the first channel of a stretch */
} window;

#define FOR_EACH_TAP(place, p, w)                       \
    for (int y = (w).rows.first; y < (w).rows.end; y++) \
        for (int x = (w).columns.first, place = (w).start + place_of(&(p)->from, 0, y, x, 0); x < (w).columns.end; x++, place += (p)->from.pixel_step)

static void maxima(const gv_pool *p, const void *input, window w, int count, float *results) {
    stretch spare;
    FOR_EACH_PART(at, part, count) vst1q_f32(results + at, ALL(-INFINITY));
    FOR_EACH_TAP(place, p, w) {
        const float *terms = load_stretch(&p->input, input, place, p->from.channel_step, count, 0, spare);
        FOR_EACH_PART(at, part, count) vst1q_f32(results + at, larger(vld1q_f32(results + at), vld1q_f32(terms + at)));
    }
}

static void averages(const gv_pool *p, const void *input, window w, int count, float *results) {
    int step = p->from.channel_step;
    FOR_EACH_VECTOR(at, count) {
        totals sums = no_totals();
        FOR_EACH_TAP(place, p, w) add_terms(&sums, &p->input, input, place + at * step, step, least(LANES, count - at));
        vst1q_f32(results + at, vdivq_f32(as_floats(sums, &p->input), ALL(w.rows.counted * w.columns.counted)));
    }
}

static void one_pixel(const gv_argument *arguments, int number) {
    const gv_pool *p = arguments[PLAN].buffer;
    gv_pixel pixel = pixel_at(&p->to, number);
    window w = {span_of(&p->y, pixel.y, p->from.height, p->counts_padding), span_of(&p->x, pixel.x, p->from.width, p->counts_padding), 0};
    stretch spare;
    FOR_EACH_STRETCH(first, count, p->to.channels) {
        int to = place_of(&p->to, pixel.image, pixel.y, pixel.x, first);
        float *results = room_for(&p->output, arguments[OUTPUT].buffer, to, p->to.channel_step, count, spare);
        w.start = place_of(&p->from, pixel.image, 0, 0, first);
        (p->averages ? averages : maxima)(p, arguments[INPUT].buffer, w, count, results);
        store_stretch(&p->output, arguments[OUTPUT].buffer, to, p->to.channel_step, count, results);
    }
}

const char *pool(const gv_argument *arguments) {
    const gv_pool *p = arguments[PLAN].buffer;
    size_t terms = (size_t)p->to.channels * p->y.size * p->x.size;
    return for_each(p->threads, p->batch * p->to.height * p->to.width, terms, one_pixel, arguments);
}

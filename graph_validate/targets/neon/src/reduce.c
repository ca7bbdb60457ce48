/* Vectors run along the terms where those are neighbours. Elsewhere each lane is an output of its own. */
#include "values.h"
#include "totals.h"

#define LAST (GV_RANK - 1)

INLINE int runs_along_terms(const gv_reduce *p) { return p->reduced.first_steps[LAST] == 1; }

static void one_output_or_four(const gv_argument *arguments, int index) {
    const gv_reduce *p = arguments[0].buffer;
    const void *input = arguments[1].buffer;
    int along = runs_along_terms(p), width = along ? 1 : p->kept.sizes[LAST], column = index % vectors(width) * LANES;
    int output = index / vectors(width) * width + column, outputs = least(LANES, width - column);
    int start = places_at(&p->kept, output).first, length = p->reduced.sizes[LAST];
    float32x4_t top = vdupq_n_f32(-INFINITY);
    totals sums = no_totals();
    for (int run = 0; run < p->terms; run += length) {
        int first = start + places_at(&p->reduced, run).first;
        for (int term = 0; term < length; term += along ? LANES : 1) {
            int at = first + term * p->reduced.first_steps[LAST], count = along ? least(LANES, length - term) : outputs;
            if (p->sums) add_terms(&sums, &p->input, input, at, 1, count);
            else top = vmaxq_f32(top, or_else(load(&p->input, input, at, 1, count), count, -INFINITY));
        }
    }
    if (along) top = vdupq_n_f32(vmaxvq_f32(top));
    store(&p->output, arguments[2].buffer, output, 1, outputs, p->sums ? as_floats(along ? across(sums) : sums, &p->input) : top);
}

const char *reduce(const gv_argument *arguments) {
    const gv_reduce *p = arguments[0].buffer;
    int width = runs_along_terms(p) ? 1 : p->kept.sizes[LAST];
    return for_each(p->threads, p->outputs / width * vectors(width), p->terms, one_output_or_four, arguments);
}

/* An item is four outputs of a row. Vectors run along the sum where both operands' terms are neighbours, and else
   along the row. */
#include "values.h"
#include "totals.h"

enum { PLAN, INPUT, OTHER, OUTPUT };

static void finish(const gv_argument *arguments, int index, int count, totals sums) {
    const gv_matmul *p = arguments[PLAN].buffer;
    if (!p->bare) {
        store(&p->output, arguments[OUTPUT].buffer, index, 1, count, as_floats(sums, &p->input));
        return;
    }
    int32_t lanes[LANES];
    vst1q_s32(lanes, vcombine_s32(vqmovn_s64(sums.low), vqmovn_s64(sums.high)));
    move_lanes((int32_t *)arguments[OUTPUT].buffer + index, 1, lanes, 1, count, sizeof *lanes);
}

static void four_outputs(const gv_argument *arguments, int index) {
    const gv_matmul *p = arguments[PLAN].buffer;
    int row = index / vectors(p->columns), column = index % vectors(p->columns) * LANES, count = least(LANES, p->columns - column);
    gv_places from = places_at(&p->matrices, row / p->rows);
    int left = from.first + row % p->rows * p->row_step, right = from.second + column * p->column_step;
    if (p->input_depth_step != 1 || p->other_depth_step != 1) {
        factor a = {&p->input, arguments[INPUT].buffer, 0, p->input_depth_step};
        factor b = {&p->other, arguments[OTHER].buffer, p->column_step, p->other_depth_step};
        totals sums = no_totals();
        add_products(&sums, a, left, b, right, count, p->depth);
        finish(arguments, row * p->columns + column, count, sums);
        return;
    }
    factor a = {&p->input, arguments[INPUT].buffer, 1, LANES}, b = {&p->other, arguments[OTHER].buffer, 1, LANES};
    int tail = p->depth % LANES, body = p->depth - tail;
    for (int lane = 0; lane < count; lane++, right += p->column_step) {
        totals sums = no_totals();
        add_products(&sums, a, left, b, right, LANES, body / LANES);
        if (tail) add_products(&sums, a, left + body, b, right + body, tail, 1);
        finish(arguments, row * p->columns + column + lane, 1, across(sums));
    }
}

const char *matmul(const gv_argument *arguments) {
    const gv_matmul *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->count * p->rows * vectors(p->columns), p->depth, four_outputs, arguments);
}

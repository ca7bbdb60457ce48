/* An item is one pixel of the output, which gathers the inputs that reach it. Vectors run along its channels. */
#include "values.h"
#include "totals.h"

enum { PLAN, INPUT, WEIGHTS, BIAS, MULTIPLIERS, OUTPUT };

INLINE totals bias_at(const gv_transposed_conv *p, const void *bias, int channel, int count) {
    totals sums = no_totals();
    if (p->has_bias && !is_code(&p->input)) sums.floats = load(&p->input, bias, channel, 1, count);
    else if (p->has_bias) {
        int64_t lanes[LANES] = {0};
        for (int lane = 0; lane < count; lane++)
            lanes[lane] = p->input.type == GV_QSYMM16 ? ((const int64_t *)bias)[channel + lane] : ((const int32_t *)bias)[channel + lane];
        sums.low = vld1q_s64(lanes);
        sums.high = vld1q_s64(lanes + 2);
    }
    return sums;
}

static void four_channels(const gv_argument *arguments, gv_pixel pixel, int group, int channel, int count) {
    static const gv_values plain_floats = {.type = GV_F32};
    const gv_transposed_conv *p = arguments[PLAN].buffer;
    factor a = {&p->input, arguments[INPUT].buffer, 0, p->from.channel_step};
    factor b = {&p->weights, arguments[WEIGHTS].buffer, p->filters.image_step, p->filters.channel_step};
    totals sums = bias_at(p, arguments[BIAS].buffer, channel, count);
    for (int tap_y = 0; tap_y < p->y.size; tap_y++) {
        int y = behind_tap(&p->y, pixel.y, tap_y, p->from.height);
        for (int tap_x = 0; y >= 0 && tap_x < p->x.size; tap_x++) {
            int x = behind_tap(&p->x, pixel.x, tap_x, p->from.width);
            if (x < 0) continue;
            int from = place_of(&p->from, pixel.image, y, x, group * p->filters.channels);
            add_products(&sums, a, from, b, place_of(&p->filters, channel, tap_y, tap_x, 0), count, p->filters.channels);
        }
    }
    float32x4_t result = vmulq_f32(as_floats(sums, &p->input), load(&plain_floats, arguments[MULTIPLIERS].buffer, channel, 1, count));
    store(&p->output, arguments[OUTPUT].buffer, place_of(&p->to, pixel.image, pixel.y, pixel.x, channel), p->to.channel_step, count, result);
}

static void one_pixel(const gv_argument *arguments, int number) {
    const gv_transposed_conv *p = arguments[PLAN].buffer;
    int per_group = p->to.channels / p->groups;
    for (int group = 0; group < p->groups; group++)
        for (int c = 0; c < per_group; c += LANES)
            four_channels(arguments, pixel_at(&p->to, number), group, group * per_group + c, least(LANES, per_group - c));
}

const char *transposed_conv(const gv_argument *arguments) {
    const gv_transposed_conv *p = arguments[PLAN].buffer;
    size_t terms = (size_t)p->to.channels * p->filters.channels;
    return for_each(p->threads, p->batch * p->to.height * p->to.width, terms, one_pixel, arguments);
}

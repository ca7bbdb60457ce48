/* Quantised weights under float input. An item is one panel of one output pixel, as two vectors of four channels.
   With `dynamic`, each image is quantised to -127..127, and a block's products are summed as integers. */
#include "values.h"

enum { PLAN, INPUT, CODES, SCALES, OFFSETS, BIAS, STEPS, OUTPUT };
#define INPUT_STEPS 127
#define MOST_TERMS 65536 /* of 127 x 255, that an int32 can sum */

static void step_of_image(const gv_argument *arguments, int image) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    int size = p->from.height * p->from.width * p->from.channels;
    float32x4_t top = vdupq_n_f32(0);
    for (int at = 0; at < size; at += LANES)
        top = vmaxq_f32(top, vabsq_f32(load(&p->input, arguments[INPUT].buffer, image * size + at, 1, least(LANES, size - at))));
    float step = vmaxvq_f32(top) / INPUT_STEPS;
    ((float *)arguments[STEPS].buffer)[image] = step > 0 ? step : 1; /* under any step, zeros stay zeros */
}

/* One weight of each of a panel's channels. */
INLINE uint16x8_t codes_at(const gv_hybrid *p, const uint8_t *codes, size_t index) {
    if (p->bits == 8) return vmovl_u8(vld1_u8(codes + index * GV_PANEL));
    static const int8_t shifts[GV_PANEL] = {0, 0, 0, 0, -4, -4, -4, -4};
    uint32_t packed;
    memcpy(&packed, codes + index * sizeof packed, sizeof packed);
    return vmovl_u8(vand_u8(vshl_u8(vreinterpret_u8_u32(vdup_n_u32(packed)), vld1_s8(shifts)), vdup_n_u8(15)));
}

static void one_panel(const gv_argument *arguments, int index) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    int panel = index % p->panels, group_panels = p->panels / p->groups, group = panel / group_panels;
    int per_group = p->to.channels / p->groups, depth = p->y.size * p->x.size * (p->from.channels / p->groups);
    gv_pixel pixel = pixel_at(&p->to, index / p->panels);
    float step = p->dynamic ? ((const float *)arguments[STEPS].buffer)[pixel.image] : 1;
    float32x4_t totals[2] = {vdupq_n_f32(0), vdupq_n_f32(0)};
    for (int k = 0; k < depth;) {
        int block = k / p->block, end = least(least((block + 1) * p->block, k + MOST_TERMS), depth);
        size_t table = ((size_t)panel * p->blocks + block) * GV_PANEL;
        const int32_t *offsets = (const int32_t *)arguments[OFFSETS].buffer + table;
        const float *scales = (const float *)arguments[SCALES].buffer + table;
        int32x4_t sums[2] = {vdupq_n_s32(0), vdupq_n_s32(0)};
        for (; k < end; k++) {
            int from = input_of_weight(p, pixel, group, k);
            if (from < 0) continue;
            float32x4_t x = load(&p->input, arguments[INPUT].buffer, from, 0, LANES);
            uint16x8_t codes = codes_at(p, arguments[CODES].buffer, (size_t)panel * depth + k);
            for (int half = 0; half < 2; half++) {
                int32x4_t w = vreinterpretq_s32_u32(vmovl_u16(half ? vget_high_u16(codes) : vget_low_u16(codes)));
                w = vsubq_s32(w, vld1q_s32(offsets + half * LANES));
                if (p->dynamic) sums[half] = vmlaq_s32(sums[half], w, vcvtnq_s32_f32(vdivq_f32(x, vdupq_n_f32(step))));
                else totals[half] = vfmaq_f32(totals[half], x, vmulq_f32(vcvtq_f32_s32(w), vld1q_f32(scales + half * LANES)));
            }
        }
        for (int half = 0; p->dynamic && half < 2; half++)
            totals[half] = vfmaq_f32(totals[half], vcvtq_f32_s32(sums[half]), vld1q_f32(scales + half * LANES));
    }
    for (int half = 0, c = panel % group_panels * GV_PANEL; half < 2 && c < per_group; half++, c += LANES) {
        int channel = group * per_group + c, count = least(LANES, per_group - c);
        float32x4_t bias = p->has_bias ? load(&p->input, arguments[BIAS].buffer, channel, 1, count) : vdupq_n_f32(0);
        int to = place_of(&p->to, pixel.image, pixel.y, pixel.x, channel);
        store(&p->output, arguments[OUTPUT].buffer, to, p->to.channel_step, count, vmlaq_n_f32(bias, totals[half], step));
    }
}

const char *hybrid(const gv_argument *arguments) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    size_t inputs = (size_t)p->from.height * p->from.width * p->from.channels;
    if (p->dynamic) for_each(p->threads, p->batch, inputs, step_of_image, arguments);
    size_t depth = (size_t)p->y.size * p->x.size * (p->from.channels / p->groups);
    return for_each(p->threads, p->batch * p->to.height * p->to.width * p->panels, depth, one_panel, arguments);
}

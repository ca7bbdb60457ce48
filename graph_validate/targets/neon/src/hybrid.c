/* Weights of any type under float input. An item is half a panel, as two vectors of channels, by up to PIXELS outputs.
   A run of weights is dequantised once for them all. With `dynamic`, each image is first quantised to -127..127. */
#include "values.h"
#include "tile.h"

enum { PLAN, INPUT, CODES, SCALES, OFFSETS, BIAS, STEPS, OUTPUT };
enum { INPUT_STEPS = 127, PIXELS = 32, RUN = 128, HALF_PANEL = GV_PANEL / 2 };

static int depth_of(const gv_hybrid *p) { return p->y.size * p->x.size * (p->from.channels / p->groups); }
static int all_pixels(const gv_hybrid *p) { return p->batch * p->to.height * p->to.width; }

static void step_of_image(const gv_argument *arguments, int image) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    int size = p->from.height * p->from.width * p->from.channels;
    float32x4_t top = ALL(0);
    for (int at = 0; at < size; at += LANES)
        top = vmaxq_f32(top, vabsq_f32(load(&p->input, arguments[INPUT].buffer, image * size + at, 1, least(LANES, size - at))));
    float step = vmaxvq_f32(top) / INPUT_STEPS;
    ((float *)arguments[STEPS].buffer)[image] = step > 0 ? step : 1; /* under any step, zeros stay zeros */
}

static float step_at(const gv_argument *arguments, gv_pixel pixel) {
    return ((const gv_hybrid *)arguments[PLAN].buffer)->dynamic ? ((const float *)arguments[STEPS].buffer)[pixel.image] : 1;
}

/* Weights `first` to `end`, which lie in one block, of the channels from `lane` on. `bits` is a constant at each call. */
INLINE void dequantise(const gv_argument *arguments, size_t panel, int lane, int first, int end, int bits, pair *weights) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    size_t table = (panel * p->blocks + first / p->block) * GV_PANEL + lane;
    const uint32_t *codes = (const uint32_t *)arguments[CODES].buffer + panel * p->words * GV_PANEL + lane;
    for (int part = 0, per_word = 32 / bits; part < 2; part++, table += LANES, codes += LANES) {
        int32x4_t offset = vld1q_s32((const int32_t *)arguments[OFFSETS].buffer + table);
        float32x4_t scale = vld1q_f32((const float *)arguments[SCALES].buffer + table);
        for (int start = first - first % per_word; start < end; start += per_word) {
            uint32x4_t word = vld1q_u32(codes + (size_t)(start / per_word) * GV_PANEL);
            UNROLLED for (int k = start; k < start + per_word; k++) {
                int32x4_t code = vreinterpretq_s32_u32(vandq_u32(word, vdupq_n_u32((1u << bits) - 1)));
                if (k >= first) weights[k % RUN][part] = vmulq_f32(vcvtq_f32_s32(vsubq_s32(code, offset)), scale);
                word = bits == 4 ? vshrq_n_u32(word, 4) : vshrq_n_u32(word, 8);
            }
        }
    }
}

/* The same for weights that are floats. */
static void widen(const gv_argument *arguments, size_t panel, int lane, int first, int end, pair *weights) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    const float *scales = (const float *)arguments[SCALES].buffer + (panel * p->blocks + first / p->block) * GV_PANEL + lane;
    const uint32_t *words = (const uint32_t *)arguments[CODES].buffer + panel * p->words * GV_PANEL + lane;
    for (int k = first, per_word = 32 / p->bits; k < end; k++)
        for (int part = 0; part < 2; part++) {
            float32x4_t values = load(&p->weights, words + (size_t)(k / per_word) * GV_PANEL + part * LANES, k % per_word, per_word, LANES);
            weights[k % RUN][part] = vmulq_f32(values, vld1q_f32(scales + part * LANES));
        }
}

/* What `count` weights, from `first` on, meet at a pixel. */
static const float *inputs_of(const gv_argument *arguments, gv_pixel pixel, int group, int first, int count, float *spare) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    if (p->is_matrix) return (const float *)arguments[INPUT].buffer + input_of_weight(p, pixel, group, first);
    for (int k = 0; k < count; k++) {
        int from = input_of_weight(p, pixel, group, first + k);
        float32x4_t x = from < 0 ? ALL(0) : load(&p->input, arguments[INPUT].buffer, from, 0, LANES);
        spare[k] = vgetq_lane_f32(p->dynamic ? vrndnq_f32(vdivq_f32(x, ALL(step_at(arguments, pixel)))) : x, 0);
    }
    return spare;
}

static void one_tile(const gv_argument *arguments, int index) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    int tiles = covering(all_pixels(p), PIXELS), number = index % tiles * PIXELS, count = least(PIXELS, all_pixels(p) - number);
    int panel = index / tiles / 2, lane = index / tiles % 2 * HALF_PANEL, group_panels = p->panels / p->groups;
    int group = panel / group_panels, per_group = p->to.channels / p->groups, column = panel % group_panels * GV_PANEL + lane;
    if (column >= per_group) return;
    gv_pixel pixels[PIXELS];
    pair totals[PIXELS], weights[RUN];
    float spares[PIXELS][RUN];
    const float *lines[PIXELS];
    for (int row = 0; row < count; row++) {
        pixels[row] = pixel_at(&p->to, number + row);
        totals[row][0] = totals[row][1] = ALL(0);
    }
    for (int first = 0, depth = depth_of(p); first < depth; first += RUN) {
        int length = least(RUN, depth - first);
        for (int k = first, end; k < first + length; k = end) {
            end = least(k - k % p->block + p->block, first + length);
            if (!is_code(&p->weights)) widen(arguments, panel, lane, k, end, weights);
            else if (p->bits == 4) dequantise(arguments, panel, lane, k, end, 4, weights);
            else dequantise(arguments, panel, lane, k, end, 8, weights);
        }
        for (int row = 0; row < count; row++)
            lines[row] = p->is_matrix && first ? lines[row] + RUN : inputs_of(arguments, pixels[row], group, first, length, spares[row]);
        multiply(lines, count, 1, length, weights, totals);
    }
    for (int part = 0; part < 2 && column < per_group; part++, column += LANES) {
        int channel = group * per_group + column, lanes = least(LANES, per_group - column);
        float32x4_t bias = p->has_bias ? load(&p->input, arguments[BIAS].buffer, channel, 1, lanes) : ALL(0);
        for (int row = 0; row < count; row++) {
            int to = place_of(&p->to, pixels[row].image, pixels[row].y, pixels[row].x, channel);
            float32x4_t result = vmlaq_n_f32(bias, totals[row][part], step_at(arguments, pixels[row]));
            store(&p->output, arguments[OUTPUT].buffer, to, p->to.channel_step, lanes, result);
        }
    }
}

const char *hybrid(const gv_argument *arguments) {
    const gv_hybrid *p = arguments[PLAN].buffer;
    size_t inputs = (size_t)p->from.height * p->from.width * p->from.channels;
    if (p->dynamic) for_each(p->threads, p->batch, inputs, step_of_image, arguments);
    return for_each(p->threads, covering(all_pixels(p), PIXELS) * p->panels * 2, depth_of(p), one_tile, arguments);
}

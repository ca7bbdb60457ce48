/* An item is one query. The softmax is online: four keys at a time raise a running maximum, and the sums so far are
   scaled down to match. So no row of scores is ever stored. */
#include "values.h"
#include "functions.h"

enum { PLAN, QUERIES, KEYS, VALUES, MASK, OUTPUT };
#define HELD_VECTORS 32 /* of the output. Longer values take the keys once for each such part */

/* Of up to four keys, from `key` on. */
static float32x4_t scores_of(const gv_argument *arguments, int row, int head, int key, int count) {
    const gv_attention *p = arguments[PLAN].buffer;
    float dots[LANES] = {0};
    for (int lane = 0; lane < count; lane++) {
        float32x4_t sum = ALL(0);
        for (int at = 0; at < p->size; at += LANES) {
            int channels = least(LANES, p->size - at);
            float32x4_t q = load(&p->values, arguments[QUERIES].buffer, row * p->size + at, 1, channels);
            sum = vfmaq_f32(sum, q, load(&p->values, arguments[KEYS].buffer, (head * p->keys + key + lane) * p->size + at, 1, channels));
        }
        dots[lane] = vaddvq_f32(sum);
    }
    float32x4_t scores = vmulq_n_f32(vld1q_f32(dots), p->scale);
    if (p->has_mask) {
        int at = places_at(&p->walk, row).first + key * p->mask_step;
        scores = vaddq_f32(scores, load(&p->values, arguments[MASK].buffer, at, p->mask_step, count));
    }
    return or_else(scores, count, -INFINITY);
}

static void part_of_output(const gv_argument *arguments, int row, int first, int length) {
    const gv_attention *p = arguments[PLAN].buffer;
    int head = row / p->queries / p->shared_heads, seen = least(row % p->queries + p->ahead + 1, p->keys);
    float32x4_t held[HELD_VECTORS], total = ALL(0);
    for (int at = 0; at < vectors(length); at++) held[at] = ALL(0);
    float top = -INFINITY;
    for (int key = 0; key < seen; key += LANES) {
        int count = least(LANES, seen - key);
        float32x4_t scores = scores_of(arguments, row, head, key, count);
        float new_top = fmaxf(top, vmaxvq_f32(scores)), weights[LANES];
        if (new_top == -INFINITY) continue; /* all keys so far are masked, and -inf less -inf would be NaN */
        float32x4_t shrinking = exponential(ALL(top - new_top)), powers = exponential(vsubq_f32(scores, ALL(new_top)));
        total = vfmaq_f32(powers, total, shrinking);
        top = new_top;
        vst1q_f32(weights, powers);
        for (int at = 0; at < length; at += LANES) {
            float32x4_t sum = vmulq_f32(held[at / LANES], shrinking);
            for (int lane = 0; lane < count; lane++) {
                int from = (head * p->keys + key + lane) * p->value_size + first + at;
                sum = vfmaq_n_f32(sum, load(&p->values, arguments[VALUES].buffer, from, 1, least(LANES, length - at)), weights[lane]);
            }
            held[at / LANES] = sum;
        }
    }
    for (int at = 0; at < length; at += LANES) {
        float32x4_t result = vdivq_f32(held[at / LANES], ALL(vaddvq_f32(total)));
        store(&p->output, arguments[OUTPUT].buffer, row * p->value_size + first + at, 1, least(LANES, length - at), result);
    }
}

static void one_query(const gv_argument *arguments, int row) {
    const gv_attention *p = arguments[PLAN].buffer;
    for (int first = 0; first < p->value_size; first += HELD_VECTORS * LANES)
        part_of_output(arguments, row, first, least(HELD_VECTORS * LANES, p->value_size - first));
}

const char *attention(const gv_argument *arguments) {
    const gv_attention *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->rows, (size_t)p->keys * p->size, one_query, arguments);
}

/* An item is a stretch of the output. What lies in one piece in the source too is moved in vectors. */
#include "values.h"

enum { PLAN, SOURCES, INDICES = SOURCES + GV_SOURCES, OUTPUT };
#define STRETCH 4096
#define LAST (GV_RANK - 1)

INLINE void move_bytes(uint8_t *to, const uint8_t *from, size_t size) {
    size_t at = 0;
    for (; at + 16 <= size; at += 16) vst1q_u8(to + at, vld1q_u8(from + at));
    for (; at < size; at++) to[at] = from[at];
}

/* How many outputs from `at` on are neighbours in their source. */
INLINE int piece_at(const gv_rearrange *p, int at) {
    int own = at % p->sizes[LAST], index = p->starts[LAST] + own;
    if (p->strides[LAST] != 1 || p->steps[LAST] != 1 || index < 0 || index >= p->lengths[LAST]) return 1;
    return least(p->sizes[LAST] - own, p->lengths[LAST] - index);
}

static void one_stretch(const gv_argument *arguments, int stretch) {
    const gv_rearrange *p = arguments[PLAN].buffer;
    uint8_t *output = arguments[OUTPUT].buffer;
    size_t size = element_size(p->output.type);
    for (int at = stretch * STRETCH, end = least(at + STRETCH, p->count), count; at < end; at += count) {
        gv_origin origin = origin_of(p, at, p->gathers ? ((const int32_t *)arguments[INDICES].buffer)[listed_at(p, at)] : 0);
        const uint8_t *source = arguments[SOURCES + origin.source].buffer;
        count = least(piece_at(p, at), end - at);
        if (origin.place >= 0 && !p->rescales) {
            move_bytes(output + at * size, source + origin.place * size, count * size);
            continue;
        }
        count = least(count, LANES);
        const gv_values *own = &p->sources[origin.source];
        float32x4_t values = origin.place < 0 ? vdupq_n_f32(p->filling) : vmulq_n_f32(load(own, source, origin.place, 1, count), own->factor);
        store(&p->output, output, at, 1, count, values);
    }
}

const char *rearrange(const gv_argument *arguments) {
    const gv_rearrange *p = arguments[PLAN].buffer;
    return for_each(p->threads, (p->count + STRETCH - 1) / STRETCH, STRETCH, one_stretch, arguments);
}

/* Up to GV_STRETCH elements of any type, a step apart, as an array of floats and back. A kernel's inner loop then
   knows no type and has no tail. Where the tensor already is such an array, nothing is copied. */
#define SPAN (4 * LANES) /* the array is filled up to a multiple of this */
#define FOR_EACH_VECTOR(at, count) for (int at = 0; at < (count); at += LANES)
/* For a sum or a maximum in four running parts, so that no step waits for the one before. */
#define FOR_EACH_PART(at, part, count) \
    for (int span = 0; span < (count); span += SPAN) UNROLLED for (int part = 0, at = span; part < 4; part++, at += LANES)
#define FOR_EACH_STRETCH(first, count, length) \
    for (int first = 0, count; (count = least(GV_STRETCH, (length) - first)) > 0; first += GV_STRETCH)

typedef float stretch[GV_STRETCH];

SHARED void copy_stretch(const gv_values *v, const void *tensor, int index, int step, int count, float beyond, float *to) {
    int at = 0;
    for (; at < count; at += LANES) {
        int lanes = least(LANES, count - at);
        vst1q_f32(to + at, or_else(load(v, tensor, index + at * step, step, lanes), lanes, beyond));
    }
    for (; at % SPAN; at += LANES) vst1q_f32(to + at, ALL(beyond));
}

/* Floats, or codes less their offset. Those past `count` hold `beyond`. */
INLINE const float *load_stretch(const gv_values *v, const void *tensor, int index, int step, int count, float beyond, stretch spare) {
    if (v->type == GV_F32 && step == 1 && count % SPAN == 0) return (const float *)tensor + index;
    copy_stretch(v, tensor, index, step, count, beyond, spare);
    return spare;
}

/* Where to put the values that store_stretch is then given. */
INLINE float *room_for(const gv_values *v, void *tensor, int index, int step, int count, stretch spare) {
    return v->is_plain && step == 1 && count % SPAN == 0 ? (float *)tensor + index : spare;
}

SHARED void store_stretch(const gv_values *v, void *tensor, int index, int step, int count, const float *values) {
    if (v->is_plain && values == (float *)tensor + index) return;
    FOR_EACH_VECTOR(at, count) store(v, tensor, index + at * step, step, least(LANES, count - at), vld1q_f32(values + at));
}

INLINE float sum_of_parts(const float32x4_t parts[4]) {
    return vaddvq_f32(vaddq_f32(vaddq_f32(parts[0], parts[1]), vaddq_f32(parts[2], parts[3])));
}

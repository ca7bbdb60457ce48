/* An item is two vectors of queries of one head, one in each lane. The softmax is online: each block of keys may
   raise a running maximum, and the sums so far are scaled down to match. So no row of scores is ever stored. */
#include <float.h>

#include "values.h"
#include "functions.h"
#include "tile.h"

enum { PLAN, QUERIES, KEYS, VALUES, MASK, OUTPUT };
enum { ASKING = 2 * LANES, KEY_BLOCK = 64 };
enum { HELD = 128 }; /* channels of the queries, and of the output. Longer values take the keys once for each such part */

#define FOR_EACH_HALF(half, lanes, count) for (int half = 0, lanes; half < 2 && (lanes = least(LANES, (count) - half * LANES)) > 0; half++)

typedef struct {
    const float *first;
    size_t row_step;
} matrix;

/* `columns` of `rows` keys or values as floats: the tensor's own, or else a copy. */
static matrix as_matrix(const gv_values *v, const void *tensor, int index, int rows, int row_step, int columns, float *spare) {
    if (v->type == GV_F32) return (matrix){(const float *)tensor + index, row_step};
    for (int row = 0; row < rows; row++)
        for (int at = 0; at < columns; at += LANES)
            vst1q_f32(spare + row * HELD + at, load(v, tensor, index + row * row_step + at, 1, least(LANES, columns - at)));
    return (matrix){spare, HELD};
}

static void clear(pair *sums, int count) {
    for (int at = 0; at < count; at++) sums[at][0] = sums[at][1] = ALL(0);
}

typedef struct {
    int query, count; /* within the head */
    int row, first_key;
    int first_seen; /* by any of them */
} askers;

/* `asking` keeps the queries between calls, if they fit. */
static void find_scores(const gv_argument *arguments, askers a, int key, int block, pair *asking, pair *scores) {
    const gv_attention *p = arguments[PLAN].buffer;
    float spare[KEY_BLOCK * HELD];
    const float *lines[KEY_BLOCK];
    clear(scores, block);
    for (int part = 0; part < p->size; part += HELD) {
        int depth = least(HELD, p->size - part);
        for (int at = 0; at < depth && (key == a.first_seen || p->size > HELD); at++) {
            clear(asking + at, 1);
            FOR_EACH_HALF(half, lanes, a.count)
                asking[at][half] = load(&p->values, arguments[QUERIES].buffer, (a.row + half * LANES) * p->size + part + at, p->size, lanes);
        }
        matrix keys = as_matrix(&p->key, arguments[KEYS].buffer, (a.first_key + key) * p->size + part, block, p->size, depth, spare);
        for (int at = 0; at < block; at++) lines[at] = keys.first + at * keys.row_step;
        multiply(lines, block, 1, depth, asking, scores);
    }
    FOR_EACH_HALF(half, lanes, a.count) {
        int row = a.row + half * LANES, mask = places_at(&p->walk, row).first;
        int query_step = lanes > 1 ? places_at(&p->walk, row + 1).first - mask : 0;
        for (int at = 0; at < block; at++) {
            float32x4_t score = vmulq_n_f32(scores[at][half], p->scale);
            if (p->softcap) score = vmulq_n_f32(hyperbolic_tangent(vdivq_f32(score, ALL(p->softcap))), p->softcap);
            if (p->has_mask) score = vaddq_f32(score, load(&p->values, arguments[MASK].buffer, mask + (key + at) * p->mask_step, query_step, lanes));
            int blind = key + at - p->ahead - a.query - half * LANES; /* so many of the queries come too early for it */
            int in_time = blind + p->ahead + p->behind + 1; /* and all past so many come too late */
            if (in_time < LANES) score = vbslq_f32(first_lanes(most(in_time, 0)), score, ALL(-INFINITY));
            scores[at][half] = blind > 0 ? vbslq_f32(first_lanes(blind), ALL(-INFINITY), score) : score;
        }
    }
}

static void part_of_output(const gv_argument *arguments, askers a, int first, int length) {
    const gv_attention *p = arguments[PLAN].buffer;
    pair asking[HELD], scores[KEY_BLOCK], held[HELD], total = {ALL(0), ALL(0)};
    pair top = {ALL(-FLT_MAX), ALL(-FLT_MAX)}; /* not -inf, from which a masked score would differ by NaN */
    float spare[KEY_BLOCK * HELD];
    const float *lines[HELD];
    clear(held, length);
    for (int key = a.first_seen, seen = least(a.query + a.count + p->ahead, p->keys); key < seen; key += KEY_BLOCK) {
        int block = least(KEY_BLOCK, seen - key);
        find_scores(arguments, a, key, block, asking, scores);
        FOR_EACH_HALF(half, lanes, a.count) {
            float32x4_t new_top = top[half];
            for (int at = 0; at < block; at++) new_top = larger(new_top, scores[at][half]);
            float32x4_t shrinking = decay(vsubq_f32(top[half], new_top)), sum = vmulq_f32(total[half], shrinking);
            for (int at = 0; at < length; at++) held[at][half] = vmulq_f32(held[at][half], shrinking);
            for (int at = 0; at < block; at++) sum = vaddq_f32(sum, scores[at][half] = decay(vsubq_f32(scores[at][half], new_top)));
            top[half] = new_top;
            total[half] = sum;
        }
        int from = (a.first_key + key) * p->value_size + first;
        matrix values = as_matrix(&p->value, arguments[VALUES].buffer, from, block, p->value_size, length, spare);
        for (int at = 0; at < length; at++) lines[at] = values.first + at;
        multiply(lines, length, values.row_step, block, scores, held);
    }
    FOR_EACH_HALF(half, lanes, a.count)
        for (int at = 0, to = (a.row + half * LANES) * p->value_size + first; at < length; at++)
            store(&p->output, arguments[OUTPUT].buffer, to + at, p->value_size, lanes, vdivq_f32(held[at][half], total[half]));
}

static void some_queries(const gv_argument *arguments, int index) {
    const gv_attention *p = arguments[PLAN].buffer;
    int head = index / covering(p->queries, ASKING), query = index % covering(p->queries, ASKING) * ASKING;
    askers a = {query, least(ASKING, p->queries - query), head * p->queries + query, head / p->shared_heads * p->keys, most(query - p->behind, 0)};
    for (int first = 0; first < p->value_size; first += HELD) part_of_output(arguments, a, first, least(HELD, p->value_size - first));
}

const char *attention(const gv_argument *arguments) {
    const gv_attention *p = arguments[PLAN].buffer;
    return for_each(p->threads, p->heads * covering(p->queries, ASKING), (size_t)p->keys * p->size, some_queries, arguments);
}

/* A work-item is LANES queries of one head, one in each lane. The softmax is online: each block of keys may raise a
   running maximum, and the sums so far are scaled down to match. So no row of scores is ever stored. */
#define KEY_BLOCK 16
#define HELD 64 /* channels of the queries, and of the output. Longer values take the keys once for each such part */
#define ROWS 8  /* of a product, at a time */
#define FOR_EACH_ROW UNROLLED for (int row = 0; row < ROWS; row++)

/* sums[row] += tensor[first + row * row_step + k * depth_step] * factors[k], over `depth` k and `rows` rows. */
SHARED void multiply(VALUES v, TENSOR tensor, int first, int rows, int row_step, int depth, int depth_step,
                     const float16 *factors, float16 *sums) {
    for (; rows > 0; rows -= ROWS, first += ROWS * row_step, sums += ROWS) {
        if (v->type != GV_F32 || rows < ROWS) {
            for (int row = 0; row < least(rows, ROWS); row++)
                for (int k = 0; k < depth; k++) sums[row] += factors[k] * load_one(v, tensor, first + row * row_step + k * depth_step);
            continue;
        }
        float16 tile[ROWS];
        __global const float *column = (__global const float *)tensor + first;
        FOR_EACH_ROW tile[row] = sums[row];
        for (int k = 0; k < depth; k++, column += depth_step) FOR_EACH_ROW tile[row] += factors[k] * column[(size_t)row * row_step];
        FOR_EACH_ROW sums[row] = tile[row];
    }
}

__kernel void attention(__constant gv_attention *p, TENSOR queries, TENSOR keys, TENSOR values, TENSOR mask,
                        __global uchar *output, int items) {
    int item = get_global_id(0), head = item / vectors(p->queries), query = item % vectors(p->queries) * LANES;
    if (item >= items) return;
    int row = head * p->queries + query, count = least(LANES, p->queries - query), first_key = head / p->shared_heads * p->keys;
    int seen = least(query + count + p->ahead, p->keys), mask_row = places_at(&p->walk, row).first;
    int mask_query_step = count > 1 ? places_at(&p->walk, row + 1).first - mask_row : 0;
    int first_seen = most(query - p->behind, 0);
    int16 last_seen = query + p->ahead + LANE_NUMBERS, first_in_sight = query - p->behind + LANE_NUMBERS;
    float16 asking[HELD], scores[KEY_BLOCK], held[HELD];
    for (int first = 0; first < p->value_size; first += HELD) {
        int length = least(HELD, p->value_size - first);
        for (int at = 0; at < length; at++) held[at] = ALL(0);
        float16 top = ALL(-FLT_MAX), total = ALL(0); /* not -inf, from which a masked score would differ by NaN */
        for (int key = first_seen; key < seen; key += KEY_BLOCK) {
            int block = least(KEY_BLOCK, seen - key);
            for (int at = 0; at < block; at++) scores[at] = ALL(0);
            for (int part = 0; part < p->size; part += HELD) {
                int depth = least(HELD, p->size - part);
                for (int at = 0; at < depth && (key == first_seen || p->size > HELD); at++)
                    asking[at] = load(&p->values, queries, row * p->size + part + at, p->size, count);
                multiply(&p->key, keys, (first_key + key) * p->size + part, block, p->size, depth, 1, asking, scores);
            }
            float16 new_top = top;
            for (int at = 0; at < block; at++) {
                float16 score = scores[at] * p->scale;
                if (p->softcap) score = tanh(score / p->softcap) * p->softcap;
                if (p->has_mask) score += load(&p->values, mask, mask_row + (key + at) * p->mask_step, mask_query_step, count);
                score = (int16)(key + at) < first_in_sight ? ALL(-INFINITY) : score;
                scores[at] = (int16)(key + at) > last_seen ? ALL(-INFINITY) : score;
                new_top = larger(new_top, scores[at]);
            }
            float16 shrinking = exp(top - new_top);
            top = new_top;
            total *= shrinking;
            for (int at = 0; at < length; at++) held[at] *= shrinking;
            for (int at = 0; at < block; at++) total += scores[at] = exp(scores[at] - top);
            multiply(&p->value, values, (first_key + key) * p->value_size + first, length, 1, block, p->value_size, scores, held);
        }
        for (int at = 0; at < length; at++) store(&p->output, output, row * p->value_size + first + at, p->value_size, count, held[at] / total);
    }
}

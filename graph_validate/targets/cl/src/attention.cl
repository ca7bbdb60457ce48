/* A work-item is one query. The softmax is online: each key may raise a running maximum, and the sums so far are
   scaled down to match. So no row of scores is ever stored. */
#define HELD_VECTORS 16 /* of the output. Longer values take the keys once for each such part */

__kernel void attention(__constant gv_attention *p, TENSOR queries, TENSOR keys, TENSOR values, TENSOR mask,
                        __global uchar *output, int items) {
    int row = get_global_id(0), query_head = row / p->queries;
    if (row >= items) return;
    int first_key = query_head / p->shared_heads * p->keys, seen = least(row - query_head * p->queries + p->ahead + 1, p->keys);
    int mask_row = places_at(&p->walk, row).first;
    for (int first = 0; first < p->value_size; first += HELD_VECTORS * LANES) {
        int length = least(HELD_VECTORS * LANES, p->value_size - first);
        float4 held[HELD_VECTORS];
        for (int at = 0; at < HELD_VECTORS; at++) held[at] = ALL(0);
        float top = -INFINITY, total = 0;
        for (int key = 0; key < seen; key++) {
            float4 products = ALL(0);
            for (int at = 0; at < p->size; at += LANES)
                products += load(&p->values, queries, row * p->size + at, 1, least(LANES, p->size - at)) *
                            load(&p->values, keys, (first_key + key) * p->size + at, 1, least(LANES, p->size - at));
            float score = sum_across(products) * p->scale;
            if (p->has_mask) score += load_one(&p->values, mask, mask_row + key * p->mask_step);
            if (score == -INFINITY) continue; /* -inf less -inf would be NaN */
            float new_top = fmax(top, score), shrinking = exp(top - new_top), weight = exp(score - new_top);
            total = total * shrinking + weight;
            top = new_top;
            for (int at = 0; at < length; at += LANES) {
                float4 value = load(&p->values, values, (first_key + key) * p->value_size + first + at, 1, least(LANES, length - at));
                held[at / LANES] = held[at / LANES] * shrinking + value * weight;
            }
        }
        for (int at = 0; at < length; at += LANES)
            store(&p->output, output, row * p->value_size + first + at, 1, least(LANES, length - at), held[at / LANES] / total);
    }
}

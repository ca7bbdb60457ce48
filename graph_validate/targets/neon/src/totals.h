/* Four running sums: of floats in float, and of codes exactly, in 64 bits. */
typedef struct {
    float32x4_t floats;
    int64x2_t low, high;
} totals;

INLINE totals no_totals(void) { return (totals){vdupq_n_f32(0), vdupq_n_s64(0), vdupq_n_s64(0)}; }

INLINE void add_terms(totals *sums, const gv_values *v, const void *tensor, int index, int step, int count) {
    if (!is_code(v)) {
        sums->floats = vaddq_f32(sums->floats, load(v, tensor, index, step, count));
        return;
    }
    int32x4_t codes = load_codes(v, tensor, index, step, count);
    sums->low = vaddw_s32(sums->low, vget_low_s32(codes));
    sums->high = vaddw_s32(sums->high, vget_high_s32(codes));
}

/* One factor of some products. */
typedef struct {
    const gv_values *values;
    const void *tensor;
    int lane_step, depth_step;
} factor;

/* `depth` products in each of the first `count` lanes. */
INLINE void add_products(totals *sums, factor a, int a_index, factor b, int b_index, int count, int depth) {
    for (int k = 0; k < depth; k++, a_index += a.depth_step, b_index += b.depth_step) {
        if (!is_code(a.values)) {
            float32x4_t x = load(a.values, a.tensor, a_index, a.lane_step, count);
            sums->floats = vfmaq_f32(sums->floats, x, load(b.values, b.tensor, b_index, b.lane_step, count));
            continue;
        }
        int32x4_t x = load_codes(a.values, a.tensor, a_index, a.lane_step, count);
        int32x4_t y = load_codes(b.values, b.tensor, b_index, b.lane_step, count);
        sums->low = vmlal_s32(sums->low, vget_low_s32(x), vget_low_s32(y));
        sums->high = vmlal_s32(sums->high, vget_high_s32(x), vget_high_s32(y));
    }
}

/* Every lane gets the sum of all four. */
INLINE totals across(totals sums) {
    int64x2_t whole = vdupq_n_s64(vaddvq_s64(vaddq_s64(sums.low, sums.high)));
    return (totals){vdupq_n_f32(vaddvq_f32(sums.floats)), whole, whole};
}

INLINE float32x4_t as_floats(totals sums, const gv_values *v) {
    if (!is_code(v)) return sums.floats;
    return vcombine_f32(vcvt_f32_f64(vcvtq_f64_s64(sums.low)), vcvt_f32_f64(vcvtq_f64_s64(sums.high)));
}

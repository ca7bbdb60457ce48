/* Weights of any type under float input. Each vector of weights is dequantised once for GV_PIXELS outputs. With
   `dynamic`, each image is first quantised to -127..127. */
#define INPUT_STEPS 127
#define HYBRID_PARAMETERS                                                                                       \
    __constant gv_hybrid *p, TENSOR input, __global const uint *codes, __global const float *scales,            \
        __global const int *offsets, TENSOR bias, __global float *steps, __global uchar *output, int items
#define FOR_EACH_PIXEL UNROLLED for (int row = 0; row < GV_PIXELS; row++)

/* A work-item is one image. */
__kernel void input_steps(HYBRID_PARAMETERS) {
    int image = get_global_id(0), size = p->from.height * p->from.width * p->from.channels;
    if (image >= items) return;
    float16 top = ALL(0);
    for (int at = 0; at < size; at += LANES) top = larger(top, fabs(load(&p->input, input, image * size + at, 1, least(LANES, size - at))));
    float step = max_across(top) / INPUT_STEPS;
    steps[image] = step > 0 ? step : 1; /* under any step, zeros stay zeros */
}

/* What weight `k` meets at each of `count` pixels. */
SHARED void gather(__constant gv_hybrid *p, TENSOR input, __global const float *steps, const gv_pixel *pixels, int count,
                   int group, int k, float *x) {
    for (int row = 0; row < count; row++) {
        int from = input_of_weight(p, pixels[row], group, k);
        x[row] = from < 0 ? 0 : load_one(&p->input, input, from);
        if (p->dynamic) x[row] = rint(x[row] / steps[pixels[row].image]);
    }
}

/* The last two arguments are constants at each call. Pixels past `count` repeat the last one, or meet zeros. */
INLINE void multiply(HYBRID_PARAMETERS, int panel, int group, const gv_pixel *pixels, int count, float16 *totals, int is_matrix, int is_whole_code) {
    int inputs = p->from.channels / p->groups, depth = p->y.size * p->x.size * inputs, bits = p->bits, mask = (1L << bits) - 1;
    __global const float *runs[GV_PIXELS];
    FOR_EACH_PIXEL runs[row] = (__global const float *)input + (is_matrix ? input_of_weight(p, pixels[row], group, 0) : 0);
    codes += (size_t)panel * p->words * LANES;
    float x[GV_PIXELS] = {0};
    for (int block = 0; block < p->blocks; block++) {
        int16 offset = vload16((size_t)panel * p->blocks + block, offsets);
        float16 scale = vload16((size_t)panel * p->blocks + block, scales);
        for (size_t k = block * p->block, end = least(k + p->block, depth), bit = k * bits; k < end; k++, bit += bits) {
            float16 w = scale * (is_whole_code ? convert_float16((as_int16(vload16(bit / 32, codes) >> (uint)(bit % 32)) & mask) - offset)
                                               : load(&p->weights, (TENSOR)(codes + bit / 32 * LANES), bit % 32 / bits, 32 / bits, LANES));
            if (!is_matrix) gather(p, input, steps, pixels, count, group, k, x);
            FOR_EACH_PIXEL totals[row] += w * (is_matrix ? runs[row][k] : x[row]);
        }
    }
}

/* A work-item is one panel of GV_PIXELS output pixels. */
__kernel void hybrid(HYBRID_PARAMETERS) {
    int item = get_global_id(0), all_pixels = p->batch * p->to.height * p->to.width, tiles = covering(all_pixels, GV_PIXELS);
    if (item >= items) return;
    int panel = item / tiles, first = item % tiles * GV_PIXELS, count = least(GV_PIXELS, all_pixels - first);
    int group_panels = p->panels / p->groups, group = panel / group_panels, per_group = p->to.channels / p->groups;
    gv_pixel pixels[GV_PIXELS];
    float16 totals[GV_PIXELS], done[GV_PIXELS];
    for (int row = 0; row < GV_PIXELS; row++) pixels[row] = pixel_at(&p->to, first + least(row, count - 1));
    FOR_EACH_PIXEL totals[row] = ALL(0);
#define MULTIPLY(is_matrix, is_whole_code) \
    multiply(p, input, codes, scales, offsets, bias, steps, output, items, panel, group, pixels, count, totals, is_matrix, is_whole_code)
    if (!is_code(&p->weights)) MULTIPLY(0, 0);
    else if (p->is_matrix) MULTIPLY(1, 1);
    else MULTIPLY(0, 1);
    FOR_EACH_PIXEL done[row] = totals[row]; /* indexed only by constants, the totals stay in registers */
    int c = panel % group_panels * LANES, channel = group * per_group + c, lanes = least(LANES, per_group - c);
    float16 added = p->has_bias ? load(&p->input, bias, channel, 1, lanes) : ALL(0);
    for (int row = 0; row < count; row++) {
        gv_pixel pixel = pixels[row];
        float16 result = done[row] * (p->dynamic ? steps[pixel.image] : 1) + added;
        store(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, channel), p->to.channel_step, lanes, result);
    }
}

/* Quantised weights under float input. With `dynamic`, each image is quantised to -127..127, and a block's products
   are summed as integers. */
#define INPUT_STEPS 127
#define MOST_TERMS 65536 /* of 127 x 255, that an int can sum */
#define HYBRID_PARAMETERS                                                                                  \
    __constant gv_hybrid *p, TENSOR input, TENSOR codes, __global const float *scales, __global const int *offsets, \
        TENSOR bias, __global float *steps, __global uchar *output, int items

/* A work-item is one image. */
__kernel void input_steps(HYBRID_PARAMETERS) {
    int image = get_global_id(0), size = p->from.height * p->from.width * p->from.channels;
    if (image >= items) return;
    float4 top = ALL(0);
    for (int at = 0; at < size; at += LANES) top = fmax(top, fabs(load(&p->input, input, image * size + at, 1, least(LANES, size - at))));
    float step = max_across(top) / INPUT_STEPS;
    steps[image] = step > 0 ? step : 1; /* under any step, zeros stay zeros */
}

/* One weight of each of a panel's channels. */
static int8 codes_at(__constant gv_hybrid *p, TENSOR codes, size_t index) {
    if (p->bits == 8) return convert_int8(vload8(index, codes));
    int4 packed = convert_int4(vload4(index, codes));
    return (int8)(packed & 15, packed >> 4);
}

/* A work-item is one panel of one output pixel. */
__kernel void hybrid(HYBRID_PARAMETERS) {
    int item = get_global_id(0), number = item / p->panels, panel = item - number * p->panels;
    if (item >= items) return;
    int group_panels = p->panels / p->groups, group = panel / group_panels, per_group = p->to.channels / p->groups;
    int depth = p->y.size * p->x.size * (p->from.channels / p->groups);
    gv_pixel pixel = pixel_at(&p->to, number);
    float step = p->dynamic ? steps[pixel.image] : 1;
    float8 total = 0;
    for (int k = 0; k < depth;) {
        int block = k / p->block, end = least(least((block + 1) * p->block, k + MOST_TERMS), depth);
        int8 offset = vload8((size_t)panel * p->blocks + block, offsets), sum = 0;
        float8 scale = vload8((size_t)panel * p->blocks + block, scales);
        for (; k < end; k++) {
            int from = input_of_weight(p, pixel, group, k);
            if (from < 0) continue;
            float x = load_one(&p->input, input, from);
            int8 w = codes_at(p, codes, (size_t)panel * depth + k) - offset;
            if (p->dynamic) sum += w * (int)rint(x / step);
            else total += x * (convert_float8(w) * scale);
        }
        if (p->dynamic) total += convert_float8(sum) * scale;
    }
    for (int part = 0, c = (panel - group * group_panels) * GV_PANEL; part < 2 && c < per_group; part++, c += LANES) {
        int channel = group * per_group + c, count = least(LANES, per_group - c);
        float4 result = (part ? total.hi : total.lo) * step;
        if (p->has_bias) result += load(&p->input, bias, channel, 1, count);
        store(&p->output, output, place_of(&p->to, pixel.image, pixel.y, pixel.x, channel), p->to.channel_step, count, result);
    }
}

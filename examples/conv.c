/* An f32 convolution in NHWC, with NEON vectors along the input channels:
   graph-validate conv --kernel examples/conv.c */
#include <arm_neon.h>

static float dot(const float *a, const float *b, int count) {
    float32x4_t sums = vdupq_n_f32(0);
    int c = 0;
    for (; c + 4 <= count; c += 4) sums = vfmaq_f32(sums, vld1q_f32(a + c), vld1q_f32(b + c));
    float32x2_t pair = vadd_f32(vget_low_f32(sums), vget_high_f32(sums));
    float sum = vget_lane_f32(vpadd_f32(pair, pair), 0);
#ifndef PLANT_BUG /* docs/tutorial.md hunts this one */
    for (; c < count; c++) sum += a[c] * b[c];
#endif
    return sum;
}

static float window_sum(const gv_layer *l, const float *image, const float *filter, int out_y, int out_x) {
    float sum = 0;
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < l->weights_width; kx++, filter += l->channels) {
            int y = out_y * l->stride_y + ky * l->dilation_y - l->padding_top;
            int x = out_x * l->stride_x + kx * l->dilation_x - l->padding_left;
            if (y >= 0 && y < l->height && x >= 0 && x < l->width)
                sum += dot(image + (y * l->width + x) * l->channels, filter, l->channels);
        }
    return sum;
}

int layer(const gv_layer *l, const float *input, const float *weights, const float *bias, const float *weights_scale,
          float *output) {
    (void)weights_scale;
    if (l->layer != GV_CONV || l->type != GV_F32 || l->nchw || l->groups != 1)
        return gv_decline("it takes only f32 convolutions in NHWC, without groups");
    int depth = l->weights_height * l->weights_width * l->channels;
    for (int n = 0; n < l->batch; n++, input += l->height * l->width * l->channels)
        for (int y = 0; y < l->out_height; y++)
            for (int x = 0; x < l->out_width; x++)
                for (int o = 0; o < l->out_channels; o++) {
                    float sum = window_sum(l, input, weights + o * depth, y, x) + (l->has_bias ? bias[o] : 0);
                    *output++ = sum < l->output_min ? l->output_min : sum > l->output_max ? l->output_max : sum;
                }
    return 0;
}

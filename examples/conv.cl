/* An f32 convolution in NHWC, one output for each work-item:
   graph-validate conv --target cl --kernel examples/conv.cl */
__kernel void layer(__constant gv_layer *l, __global const float *input, __global const float *weights,
                    __global const float *bias, __global const float *weights_scale, __global float *output) {
    int index = get_global_id(0), pixel = index / l->out_channels, channel = index % l->out_channels;
    int out_x = pixel % l->out_width, out_y = pixel / l->out_width % l->out_height;
    int image = pixel / l->out_width / l->out_height;
    if (image >= l->batch) return; /* a local size rounds the global size up */

    int inputs = l->channels / l->groups, first = channel / (l->out_channels / l->groups) * inputs;
    float sum = l->has_bias ? bias[channel] : 0;
    for (int ky = 0; ky < l->weights_height; ky++)
        for (int kx = 0; kx < l->weights_width; kx++) {
            int y = out_y * l->stride_y + ky * l->dilation_y - l->padding_top;
            int x = out_x * l->stride_x + kx * l->dilation_x - l->padding_left;
            if (y < 0 || y >= l->height || x < 0 || x >= l->width) continue;
            __global const float *from = input + ((image * l->height + y) * l->width + x) * l->channels + first;
            __global const float *filter = weights + ((channel * l->weights_height + ky) * l->weights_width + kx) * inputs;
            for (int c = 0; c < inputs; c++) sum += from[c] * filter[c];
        }
    output[index] = sum < l->output_min ? l->output_min : sum > l->output_max ? l->output_max : sum;
}

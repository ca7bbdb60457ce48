/* The layers that only move values. The build defines `stored` as an integer of the element's size, so that every
   bit survives. A work-item is one element of the input. */
__kernel void copy(__constant gv_layer *l, __global const stored *input, __global stored *output, int items) {
    int item = get_global_id(0);
    if (item < items) output[item] = input[item];
}

__kernel void space_to_depth(__constant gv_layer *l, __global const stored *input, __global stored *output, int items) {
    int item = get_global_id(0), block = l->stride_x, area = l->height * l->width;
    if (item >= items) return;
    int image = item / (area * l->channels);
    int c = l->nchw ? item / area % l->channels : item % l->channels;
    int pixel = (l->nchw ? item : item / l->channels) % area, y = pixel / l->width, x = pixel % l->width;
    int out_area = l->out_height * l->out_width, out_pixel = y / block * l->out_width + x / block;
    int out_c = (y % block * block + x % block) * l->channels + c;
    int within = l->nchw ? out_c * out_area + out_pixel : out_pixel * l->out_channels + out_c;
    output[image * out_area * l->out_channels + within] = input[item];
}

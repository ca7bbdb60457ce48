/* A work-item is one output. */
__kernel void max_pool(__constant gv_max_pool *p, __global const uchar *input, __global uchar *output, int items) {
    int item = get_global_id(0), pixel = item / p->channels, row = pixel / p->out_width, image = row / p->out_height;
    if (item >= items) return;
    int c = item - pixel * p->channels;
    int top = (row - image * p->out_height) * p->stride_y - p->padding_top;
    int left = (pixel - row * p->out_width) * p->stride_x - p->padding_left;
    float largest = -INFINITY;
    for (int y = max(top, 0); y < min(top + p->pool_height, p->height); y++)
        for (int x = max(left, 0); x < min(left + p->pool_width, p->width); x++)
            largest = fmax(largest, load(&p->input, input, ((image * p->height + y) * p->width + x) * p->channels + c));
    store(&p->output, output, item, largest * p->factor);
}

/* The layers that only move bytes. */
#include <arm_neon.h>
#include <stdint.h>

#include "job.h"

static void copy_bytes(uint8_t *to, const uint8_t *from, size_t size) {
    size_t at = 0;
    for (; at + 16 <= size; at += 16) vst1q_u8(to + at, vld1q_u8(from + at));
    for (; at < size; at++) to[at] = from[at];
}

const char *copy(const gv_argument *arguments) {
    gv_job job = job_of(arguments);
    const gv_layer *l = &job.layer;
    copy_bytes(job.output, job.input, element_size(l->type) * l->batch * l->height * l->width * l->channels);
    return NULL;
}

/* One row of the input. In NHWC, each block's stretch of it stays in one piece. */
static void move_row(const void *context, size_t row) {
    const gv_job *job = context;
    const gv_layer *l = &job->layer;
    const uint8_t *input = job->input;
    uint8_t *output = job->output;
    size_t size = element_size(l->type), block = l->stride_x;
    size_t image = row / l->height, y = row % l->height, out_y = y / block, dy = y % block;
    if (!l->nchw) {
        size_t stretch = block * l->channels * size;
        for (size_t out_x = 0; out_x < (size_t)l->out_width; out_x++) {
            size_t out_pixel = (image * l->out_height + out_y) * l->out_width + out_x;
            copy_bytes(output + (out_pixel * block + dy) * stretch, input + (row * l->out_width + out_x) * stretch, stretch);
        }
        return;
    }
    for (size_t c = 0; c < (size_t)l->channels; c++)
        for (size_t x = 0; x < (size_t)l->width; x++) {
            size_t out_c = (dy * block + x % block) * l->channels + c;
            size_t from = ((image * l->channels + c) * l->height + y) * l->width + x;
            size_t to = ((image * l->out_channels + out_c) * l->out_height + out_y) * l->out_width + x / block;
            copy_bytes(output + to * size, input + from * size, size);
        }
}

const char *space_to_depth(const gv_argument *arguments) {
    gv_job job = job_of(arguments);
    parallel_for(job.layer.threads, (size_t)job.layer.batch * job.layer.height, move_row, &job);
    return NULL;
}

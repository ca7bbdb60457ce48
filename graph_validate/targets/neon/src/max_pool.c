/* A task is one row of the output. Vectors run along the channels, or where there is one, along the window's rows. */
#include "values.h"

typedef struct {
    const gv_max_pool *plan;
    const void *input;
    void *output;
} pool_job;

typedef struct {
    size_t first, end;
} span;

/* The part of a window that lies inside the input. */
INLINE span inside(size_t output, int stride, int padding, int pool, int size) {
    int64_t start = (int64_t)output * stride - padding;
    return (span){start < 0 ? 0 : start, least(start + pool, size)};
}

static void pool_row(const void *context, size_t row) {
    const pool_job *job = context;
    const gv_max_pool *p = job->plan;
    size_t image = row / p->out_height, channels = p->channels, step = channels == 1 ? LANES : 1;
    span rows = inside(row % p->out_height, p->stride_y, p->padding_top, p->pool_height, p->height);
    for (size_t out_x = 0; out_x < (size_t)p->out_width; out_x++) {
        span columns = inside(out_x, p->stride_x, p->padding_left, p->pool_width, p->width);
        for (size_t c = 0; c < channels; c += LANES) {
            size_t count = least(LANES, channels - c);
            float32x4_t top = vdupq_n_f32(-INFINITY);
            for (size_t y = rows.first; y < rows.end; y++)
                for (size_t x = columns.first; x < columns.end; x += step) {
                    size_t at = ((image * p->height + y) * p->width + x) * channels + c;
                    size_t lanes = channels == 1 ? least(LANES, columns.end - x) : count;
                    top = vmaxq_f32(top, load(&p->input, job->input, at, lanes, -INFINITY));
                }
            if (channels == 1) top = vdupq_n_f32(vmaxvq_f32(top));
            store(&p->output, job->output, (row * p->out_width + out_x) * channels + c, count, vmulq_n_f32(top, p->factor));
        }
    }
}

const char *max_pool(const gv_argument *arguments) {
    pool_job job = {arguments[0].buffer, arguments[1].buffer, arguments[2].buffer};
    parallel_for(job.plan->threads, (size_t)job.plan->images * job.plan->out_height, pool_row, &job);
    return NULL;
}

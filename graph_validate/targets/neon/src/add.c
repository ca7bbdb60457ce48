/* A task is a stretch of the output. Within it, vectors run along the last axis. */
#include "values.h"

#define STRETCH 8192 /* enough work to be worth handing to a thread */

typedef struct {
    const gv_add *plan;
    const void *input, *other;
    void *output;
    size_t outputs;
} add_job;

INLINE float32x4_t operand(const gv_values *v, const void *tensor, size_t index, size_t step, size_t count) {
    return step ? load(v, tensor, index, count, 0) : vdupq_laneq_f32(load(v, tensor, index, 1, 0), 0);
}

static void add_stretch(const void *context, size_t stretch) {
    const add_job *job = context;
    const gv_add *p = job->plan;
    size_t length = p->sizes[GV_RANK - 1], a_step = p->input_steps[GV_RANK - 1], b_step = p->other_steps[GV_RANK - 1];
    size_t at = stretch * STRETCH, end = least(at + STRETCH, job->outputs);
    while (at < end) {
        size_t a = 0, b = 0, rest = at, row_end = least(at - at % length + length, end);
        for (int axis = GV_RANK - 1; axis >= 0; axis--) {
            a += rest % p->sizes[axis] * p->input_steps[axis];
            b += rest % p->sizes[axis] * p->other_steps[axis];
            rest /= p->sizes[axis];
        }
        while (at < row_end) {
            size_t count = least(LANES, row_end - at);
            float32x4_t x = vmulq_n_f32(operand(&p->input, job->input, a, a_step, count), p->input_factor);
            float32x4_t y = vmulq_n_f32(operand(&p->other, job->other, b, b_step, count), p->other_factor);
            store(&p->output, job->output, at, count, vaddq_f32(x, y));
            at += count;
            a += count * a_step;
            b += count * b_step;
        }
    }
}

const char *add(const gv_argument *arguments) {
    add_job job = {arguments[0].buffer, arguments[1].buffer, arguments[2].buffer, arguments[3].buffer, 1};
    for (int axis = 0; axis < GV_RANK; axis++) job.outputs *= job.plan->sizes[axis];
    parallel_for(job.plan->threads, (job.outputs + STRETCH - 1) / STRETCH, add_stretch, &job);
    return NULL;
}

#include "builtin.h"

/* In the order of ARITHMETICS in __init__.py. */
static const gv_kernels *const by_arithmetic[] = {
    &kernels_f32,    &kernels_i16, &kernels_i32, &kernels_i8_pairs,
#ifdef __aarch64__
    &kernels_i8_dot, &kernels_f16,
#endif
};

const char *backend_prepare(const gv_job *job) {
    if (job->weights) by_arithmetic[job->arithmetic]->prepare(job);
    return NULL;
}

const char *backend_run(const gv_job *job) {
    if (job->layer.layer == GV_SPACE_TO_DEPTH)
        space_to_depth(job);
    else if (job->layer.layer == GV_DEBUG)
        copy_tensor(job);
    else
        by_arithmetic[job->arithmetic]->run(job);
    return NULL;
}

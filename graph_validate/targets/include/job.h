/* The arguments of a kernel that takes a gv_layer, in the order of ARGUMENTS in layer_struct.py. */
#ifndef GV_JOB_H
#define GV_JOB_H

#include "kernel.h"
#include "layer.h"

typedef struct {
    gv_layer layer;
    const void *input, *weights, *bias;
    const float *weights_scale;
    void *output;
} gv_job;

static inline gv_job job_of(const gv_argument *a) {
    gv_job job = {*(const gv_layer *)a[0].buffer, a[1].buffer, a[2].buffer, a[3].buffer, (const float *)a[4].buffer,
                  a[5].buffer};
    return job;
}

static inline size_t element_size(int type) {
    if (type == GV_INT64) return 8;
    return type == GV_F32 || type == GV_INT32 ? 4 : type == GV_F16 || type == GV_BF16 || type == GV_QSYMM16 ? 2 : 1;
}

#endif

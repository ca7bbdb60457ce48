/* What the runner asks of the code that computes a layer: our kernels, a user's kernel, or a library. */
#ifndef GV_BACKEND_H
#define GV_BACKEND_H

#include <stddef.h>

#include "layer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    gv_layer layer;
    int arithmetic;
    const void *input, *weights, *bias;
    const float *weights_scale;
    void *output;
} gv_job;

/* Both return NULL, or why the case is unsupported. With weights_as_inputs, each run brings new weights and bias. */
const char *backend_prepare(const gv_job *job);
const char *backend_run(const gv_job *job);

/* Around backend_run and outside its time, for a library that keeps tensors of its own. */
void backend_upload(const gv_job *job);
void backend_download(const gv_job *job);

static inline size_t element_size(int type) {
    return type == GV_F32 ? 4 : type == GV_QASYMM8 || type == GV_QASYMM8_SIGNED ? 1 : 2;
}

#ifdef __cplusplus
}
#endif
#endif

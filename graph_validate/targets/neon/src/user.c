/* The backend for a user's kernel. The build defines GV_KERNEL as its name. */
#include "backend.h"

int GV_KERNEL(const gv_layer *layer, const void *input, const void *weights, const void *bias,
              const float *weights_scale, void *output);

const char *backend_prepare(const gv_job *unused) {
    (void)unused;
    return NULL;
}

const char *backend_run(const gv_job *gv_this) {
    return GV_KERNEL(&gv_this->layer, gv_this->input, gv_this->weights, gv_this->bias, gv_this->weights_scale,
                     gv_this->output)
               ? "The kernel returned a value other than 0, which declines the case."
               : NULL;
}

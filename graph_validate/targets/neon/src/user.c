/* Calls a user's kernel. The build defines GV_KERNEL as its name. */
#include "job.h"

int GV_KERNEL(const gv_layer *layer, const void *input, const void *weights, const void *bias,
              const float *weights_scale, void *output);

/* Every name here starts with gv_, so that none can meet the kernel's own. */
const char *gv_call_user(const gv_argument *gv_arguments) {
    gv_job gv_this = job_of(gv_arguments);
    return GV_KERNEL(&gv_this.layer, gv_this.input, gv_this.weights, gv_this.bias, gv_this.weights_scale, gv_this.output)
               ? "The kernel returned a value other than 0, which declines the case."
               : NULL;
}

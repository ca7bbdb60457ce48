/* Stands between OpenCV and the OpenCL library, and notes the kernels that are launched. It links to that library, in
   which OpenCV then finds every other function. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define FUNCTION_NAME 0x1190

int clGetKernelInfo(void *kernel, unsigned question, size_t size, void *value, size_t *length);
typedef int launch(void *, void *, unsigned, const size_t *, const size_t *, const size_t *, unsigned, const void *, void *);

char gv_launched[4096]; /* their names, each followed by a space */

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned sides, const size_t *offset, const size_t *total,
                           const size_t *local, unsigned waits, const void *events, void *event) {
    launch *real = (launch *)dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    int status = real(queue, kernel, sides, offset, total, local, waits, events, event);
    char name[256] = "";
    size_t used = strlen(gv_launched);
    if (!status && !clGetKernelInfo(kernel, FUNCTION_NAME, sizeof name, name, NULL) && used + sizeof name < sizeof gv_launched)
        snprintf(gv_launched + used, sizeof name + 1, "%s ", name);
    return status;
}

/* The real OpenCL driver behind the two functions that a Pixel phone has. Macros make it lack or refuse things:
   FAILS is a function that gives CODE from its call number FROM on, and QUESTION a device's trait that is ANSWER. */
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

typedef uintptr_t W;
typedef W function(W, W, W, W, W, W, W, W, W);
static void *real;

void enableOpenCL(void) { real = dlopen("libOpenCL.so.1", RTLD_NOW); }

#ifdef FAILS
static W failing(W a, W b, W c, W d, W e, W f, W g, W h, W i) {
    static int calls;
    return ++calls >= FROM ? (W)CODE : ((function *)dlsym(real, FAILS))(a, b, c, d, e, f, g, h, i);
}
#endif

#ifdef QUESTION
static W answering(W device, W question, W size, W value, W length) {
    W status = ((function *)dlsym(real, "clGetDeviceInfo"))(device, question, size, value, length, 0, 0, 0, 0);
    if (value && (uint32_t)question == QUESTION) memcpy((void *)value, ANSWER, sizeof ANSWER - 1);
    return status;
}
#endif

void *loadOpenCLPointer(const char *name) {
#ifdef FAILS
    if (!strcmp(name, FAILS)) return failing;
#endif
#ifdef QUESTION
    if (!strcmp(name, "clGetDeviceInfo")) return answering;
#endif
    return real ? dlsym(real, name) : NULL;
}

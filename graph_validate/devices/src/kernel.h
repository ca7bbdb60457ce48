/* What the runner asks of a kernel, and what it offers to one. */
#ifndef GV_KERNEL_H
#define GV_KERNEL_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An argument of a Call in launch.py. A buffer may lie elsewhere in each call. */
typedef union {
    void *buffer;
    int number;
} gv_argument;

/* Returns NULL, or why the case is unsupported. */
typedef const char *gv_kernel(const gv_argument *arguments);

/* Guarded working memory, which replaces any earlier under that name. It starts as NaN, so that reading what was
   never written shows. */
void *scratch(const char *name, size_t size);

typedef void task(const void *context, size_t index);

/* Calls `work` once for each index below `count`, on `threads` threads (0: all). Returns when all are done. */
void parallel_for(int threads, size_t count, task *work, const void *context);

#ifdef __cplusplus
}
#endif
#endif

#ifndef GV_POOL_H
#define GV_POOL_H

#include <stddef.h>

typedef void task(const void *context, size_t index);

/* Calls `work` once for each index below `count`, on `threads` threads (0: all). Returns when all are done. */
void parallel_for(int threads, size_t count, task *work, const void *context);

#endif

/* Buffers between guard pages. An access beyond one is noted and survived, so that the values can be judged too. */
#ifndef GV_GUARDED_H
#define GV_GUARDED_H

#include <stddef.h>

typedef enum { INPUT, WEIGHTS, BIAS, SCALES, OUTPUT, STAGED, PACKED, STARTS, RESCALING, SLOTS } slot;

void guarded_install(void);

/* The slot's buffer, whose old content is lost. It touches the guard at its front or at its back; the bytes beside
   its other end hold `fill`. A size of 0 gives NULL. */
void *guarded_buffer(slot which, size_t size, int fill, int at_front);

/* From now on, the buffer's content must stay as it is. */
void guarded_seal(slot which);

/* Writes a line "VERB BUFFER SIDE DISTANCE" for each violation since the last call. */
void guarded_report(char *text, size_t capacity);

/* Working memory for our own kernels. It starts as NaN, so that reading what was never written shows. */
void *scratch(slot which, size_t size);

#endif

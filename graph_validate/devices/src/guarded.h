/* Buffers between guard pages. An access beyond one is noted and survived, so that the values can be judged too. */
#ifndef GV_GUARDED_H
#define GV_GUARDED_H

#include <stddef.h>

#define NAME_SIZE 32
#define LAUNCH_SLOTS 16 /* the buffers of a launch; those that kernels ask for follow them */
#define SLOTS 32
#define NAN_FILL 0xFF /* a NaN in every float type */

void guarded_install(void);

/* The slot's buffer, whose old content is lost. It touches the guard at its front or at its back; the bytes beside
   its other end hold `fill`. A size of 0 gives NULL. */
void *guarded_buffer(int slot, const char *name, size_t size, int fill, int at_front);

/* From now on, the buffer's content must stay as it is. */
void guarded_seal(int slot);

/* Stops watching every buffer. Their pages are kept for the next launch. */
void guarded_forget(void);

/* Writes a line "VERB BUFFER SIDE DISTANCE" for each violation since the last call. */
void guarded_report(char *text, size_t capacity);

#endif

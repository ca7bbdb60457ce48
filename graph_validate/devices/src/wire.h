/* The runner's side of its pipes, which connection.py talks to. One program serves a local run, qemu and a board. All
   numbers are little-endian. Every name starts with gv_, so that none can meet one of a user's. */
#ifndef GV_WIRE_H
#define GV_WIRE_H

#include <stddef.h>

enum { GV_DONE, GV_UNSUPPORTED, GV_FAILED, GV_CRASHED };

/* Takes one request and answers it. A program has that of launch.c, or that of calls.c. */
void gv_serve(void);

void gv_receive(void *data, size_t size);
void gv_transmit(const void *data, size_t size);
void gv_answer(int status, const char *text, double seconds);

/* Between these two, a crash is answered for and the timeout holds. The second returns the seconds. */
void gv_kernel_starts(double timeout);
double gv_kernel_ends(void);
int gv_kernel_is_running(void);

/* Of crash.c. */
void gv_watch_for_crashes(void);

#endif

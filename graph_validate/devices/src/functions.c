/* The functions of a user's that calls.c can call. The build defines KERNELS as X(name) for each. This file includes
   no header, so that no name can meet a declaration. */
#define X(name) void name(void);
KERNELS
#undef X
#define X(name) name,
void (*const gv_functions[])(void) = {KERNELS 0};

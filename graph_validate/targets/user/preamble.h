/* Comes before each of a user's C, C++ and assembly files. */
#ifndef __ASSEMBLER__
#include <stdint.h>

#include "layer.h"

/* Before version 15, Clang has only the storage type on x86-64. It serves for tensors, but not for an argument. */
#if defined(__clang__) && !defined(__FLT16_MANT_DIG__)
#define _Float16 __fp16
#endif
#endif

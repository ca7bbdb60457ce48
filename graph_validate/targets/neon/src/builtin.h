/* Our kernels. weighted.c is compiled once for each arithmetic; neon/__init__.py picks one for each case. */
#ifndef GV_BUILTIN_H
#define GV_BUILTIN_H

#include "backend.h"

typedef struct {
    void (*prepare)(const gv_job *job);
    void (*run)(const gv_job *job);
} gv_kernels;

extern const gv_kernels kernels_f32, kernels_i16, kernels_i32, kernels_i8_pairs, kernels_i8_dot, kernels_f16;

void space_to_depth(const gv_job *job);
void copy_tensor(const gv_job *job);

#endif

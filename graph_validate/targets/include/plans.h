/* What our kernels for the layers without weights are told, in C and OpenCL C alike. plans.py fills these in. */
#ifndef GV_PLANS_H
#define GV_PLANS_H

/* The kernels compute in float. They load a code less its offset, and round to a code when they store. */
typedef struct {
    int type, offset;
    float low, high; /* of a value that is stored, before its offset is added */
} gv_values;

#define GV_RANK 6

typedef struct {
    gv_values input, other, output;
    int threads;
    int sizes[GV_RANK], input_steps[GV_RANK], other_steps[GV_RANK]; /* a step is 0 where an operand is broadcast */
    float input_factor, other_factor;
} gv_add;

/* The tensor is [outer, length, inner], and `length` sums to one. */
typedef struct {
    gv_values input, output;
    int threads, outer, length, inner;
    float input_factor, output_factor; /* beta times the input's scale, and one over the output's */
} gv_softmax;

/* The tensors are NHWC. NCHW is that too, with each channel as an image of its own. */
typedef struct {
    gv_values input, output;
    int threads, images, height, width, channels, out_height, out_width;
    int pool_height, pool_width, stride_y, stride_x, padding_top, padding_left;
    float factor;
} gv_max_pool;

#endif

/* What our kernels beyond convolution are told, in C and OpenCL C alike. The modules of plans/ fill these in. */
#ifndef GV_PLANS_H
#define GV_PLANS_H

#ifndef GV_LAYER_H /* OpenCL gets the files joined */
#include "layer.h"
#endif

/* The functions that only formulas have. They leave room for the layers of layer.h to grow. */
enum { GV_SQUARE = 256, GV_EXPM1, GV_LOG1P, GV_ATAN, GV_FLOOR_STEP, GV_RINT, GV_TRUNCATE, GV_NONZERO,
       GV_LESS, GV_LESS_EQUAL, GV_EQUAL, GV_WHERE };

/* The kernels load a code less its offset, and round to a code when they store. An integer or a bool is a code with
   no offset; an int64 must fit in 32 bits. */
typedef struct {
    int type, offset;
    int is_plain;    /* f32 with no factor and no limits */
    float low, high; /* of a value that is stored, before its offset is added */
    float factor;    /* an input's real value for each step; the output's steps for each real unit */
} gv_values;

#define GV_STRETCH 512 /* the neighbouring elements that are dealt with as one piece of work */

/* Nested loops over a tensor, the innermost last. A step is 0 along an axis on which an operand is broadcast. */
typedef struct {
    int sizes[GV_RANK], first_steps[GV_RANK], second_steps[GV_RANK], third_steps[GV_RANK];
} gv_walk;

typedef struct {
    gv_values input, output;
    int threads, function, count; /* the function is a layer of layer.h, or one of those above */
    float alpha, beta; /* or clip's two limits */
} gv_unary;

/* Only GV_WHERE has a condition. */
typedef struct {
    gv_values input, other, condition, output;
    gv_walk walk;
    int threads, function, count;
} gv_binary;

/* The tensor is [outer, length, inner], and `length` sums to one. The input's factor includes beta. */
typedef struct {
    gv_values input, output;
    int threads, outer, length, inner, logarithm;
} gv_softmax;

/* The tensor is [outer, length, inner], and the sums run along `length`. */
typedef struct {
    gv_values input, output;
    int threads, outer, length, inner;
} gv_cumsum;

/* From one pixel, row, image or channel to the next, so that one kernel serves both layouts. */
typedef struct {
    int height, width, channels;
    int image_step, row_step, pixel_step, channel_step;
} gv_image;

typedef struct {
    int size, stride, dilation, before, after;
} gv_side; /* of a window */

typedef struct {
    gv_values input, output;
    gv_image from, to;
    gv_side y, x;
    int threads, batch, averages, counts_padding;
} gv_pool;

/* `kept` finds an output's first term, and `reduced` goes over its terms. */
typedef struct {
    gv_values input, output;
    gv_walk kept, reduced;
    int threads, outputs, terms, sums;
} gv_reduce;

/* The gates and the values each have rows of `length`, a step apart. With `split`, the values are a tensor of their own. */
typedef struct {
    gv_values values, output;
    int threads, function, rows, length, row_step, gates_start, values_start, split;
} gv_gated;

/* A row is a head, and `inner` rows follow each other for one token. A pair is the channels i * step and that plus `partner`. */
typedef struct {
    gv_values values, output;
    int threads, rows, size, tokens, inner, pairs, step, partner;
    float log_ratio; /* of one pair's speed to that of the one before */
} gv_rope;

/* A row is the values that are normalised together. It lies in `runs` of `length`; each walk has the steps of the input
   and then of the weights. With `adds`, the values are sums of two tensors, and are also stored behind the output. */
typedef struct {
    gv_values values, output;
    gv_walk by_row, by_run;
    int threads, rows, runs, length, weights_step, centred, adds, has_weights, has_bias;
    float epsilon;
} gv_norm;

/* The tensor is [outer, channels, inner]. */
typedef struct {
    gv_values values, output;
    int threads, outer, channels, inner, has_weights, has_bias;
    float epsilon;
} gv_batch_norm;

/* Output i lies at (times * i + plus) / over in the input. For the nearest pixel, `plus` makes the floor the right one. */
typedef struct {
    int times, plus, over;
} gv_fraction;

typedef struct {
    gv_values input, output;
    gv_image from, to;
    gv_fraction y, x;
    int threads, batch, bilinear;
} gv_resize;

/* `matrices` finds each product's operands. `bare` stores the sums as int32. */
typedef struct {
    gv_values input, other, output;
    gv_walk matrices;
    int threads, count, rows, columns, depth, bare;
    int row_step, input_depth_step, other_depth_step, column_step;
} gv_matmul;

/* `filters` has the weights' steps, with an output channel as its image. */
typedef struct {
    gv_values input, weights, output;
    gv_image from, filters, to;
    gv_side y, x;
    int threads, batch, groups, has_bias;
} gv_transposed_conv;

/* Weights of any type under float input. They come in panels of GV_PANEL output channels of one group: their bits as
   [panel][word][lane], where a 32-bit word holds successive weights from its low bits up; scales and offsets as
   [panel][block][lane]. Whole codes are unsigned: signed ones are shifted, and their offsets with them. */
#define GV_PANEL 16
#define GV_PIXELS 8 /* of an OpenCL work-item */
typedef struct {
    gv_values input, weights, output;
    gv_image from, to;
    gv_side y, x;
    int threads, batch, groups, panels, block, blocks, bits, words, channels_first, dynamic, has_bias;
    int is_matrix; /* each pixel's window is one run of f32 inputs, in the order of its weights */
} gv_hybrid;

/* A fully connected layer whose weights are blocks of GGUF, read as they are stored. A block is runs of GV_RUN. */
#define GV_RUN 16
#define GV_BLOCK_ROWS 4 /* of the input, which share the dequantising of a run */
typedef struct {
    gv_values input, output;
    int threads, rows, outputs, format, blocks, block_runs, block_bytes, has_bias;
} gv_blocks;

/* The walk goes over [batch, head, query]; its first steps are the mask's. A query sees keys from `behind` before its
   index to `ahead` past it. `heads` counts those of the whole batch. The scales of fp8 are in `scale` and the output. */
typedef struct {
    gv_values values, key, value, output;
    gv_walk walk;
    int threads, heads, queries, keys, size, value_size, shared_heads, behind, ahead, has_mask, mask_step;
    float scale, softcap; /* 0 for no cap */
} gv_attention;

#define GV_SOURCES 4

/* Along each axis, output i takes index start + i * stride of the source, or of its border where that lies outside.
   Along `chosen` the index is one of a list, or runs on from one source into the next. */
typedef struct {
    gv_values sources[GV_SOURCES], output;
    int sizes[GV_RANK], starts[GV_RANK], strides[GV_RANK], lengths[GV_RANK], steps[GV_RANK], joined[GV_SOURCES];
    int threads, count, border, chosen, gathers, rescales;
    float filling; /* as a value that is stored */
} gv_rearrange;

#endif

/* The layer that a kernel is to compute. C and OpenCL C kernels, ours and yours, all get this struct. */
#ifndef GV_LAYER_H
#define GV_LAYER_H

enum { GV_CONV, GV_DEPTHWISE, GV_FULLY_CONNECTED, GV_SPACE_TO_DEPTH, GV_DEBUG, GV_TRANSPOSED_CONV, GV_MATMUL,
       GV_MAX_POOL, GV_AVERAGE_POOL, GV_RESIZE_BILINEAR, GV_RESIZE_NEAREST, GV_RELU_LAYER, GV_RELU6_LAYER, GV_CLIP,
       GV_LEAKY_RELU, GV_HARD_SIGMOID, GV_HARD_SWISH, GV_SIGMOID, GV_TANH, GV_SWISH, GV_GELU, GV_GELU_TANH, GV_ERF,
       GV_EXP, GV_LOG, GV_SQRT, GV_RSQRT, GV_ABS, GV_NEG, GV_CONVERT, GV_ADD, GV_SUB, GV_MUL, GV_DIV, GV_POW,
       GV_MINIMUM, GV_MAXIMUM, GV_SQUARED_DIFFERENCE, GV_PRELU, GV_SOFTMAX, GV_LOG_SOFTMAX, GV_ATTENTION, GV_MEAN,
       GV_SUM, GV_REDUCE_MAX, GV_LAYER_NORM, GV_RMS_NORM, GV_BATCH_NORM, GV_PAD, GV_CONCAT, GV_TRANSPOSE, GV_SLICE,
       GV_GATHER, GV_DEPTH_TO_SPACE };
enum { GV_F32, GV_F16, GV_BF16, GV_QASYMM8, GV_QASYMM8_SIGNED, GV_QSYMM16, GV_INT32, GV_INT64, GV_INT4, GV_UINT4 };
enum { GV_NONE, GV_RELU, GV_RELU6 };
enum { GV_DEFAULT, GV_GEMM, GV_DIRECT, GV_WINOGRAD, GV_GEMV, GV_OPTIMIZED3X3 };
enum { GV_CONSTANT, GV_REFLECT, GV_SYMMETRIC, GV_EDGE };
enum { GV_HALF_PIXEL, GV_ALIGN_CORNERS, GV_ASYMMETRIC };
enum { GV_FLOOR, GV_CEIL, GV_ROUND_PREFER_FLOOR, GV_ROUND_PREFER_CEIL };
enum { GV_DCR, GV_CRD };

#define GV_RANK 6

/* All zero for an operand that the layer lacks. Where there are several scales or offsets, these are the first. */
typedef struct {
    int type, rank, size, shape[GV_RANK], offset;
    float scale;
} gv_tensor;

/* Depthwise has one group for each input channel. A fully connected layer is a 1x1 conv of 1x1 images.
   Space-to-depth has its block size as kernel size and stride, and a pool its window as kernel size.
   A tensor that is no image has its last three axes as height, width and channels, and the rest as its batch. */
typedef struct {
    int layer, method, type, weights_type, nchw, threads;
    int batch, height, width, channels;
    int out_height, out_width, out_channels;
    int weights_height, weights_width, groups;
    int stride_y, stride_x, dilation_y, dilation_x;
    int padding_top, padding_bottom, padding_left, padding_right;
    int has_bias, weights_as_inputs, activation;
    int offset, weights_offset, output_offset;
    float scale, output_scale;
    /* What the activation and the type leave of the output: real values, or codes if it is quantised. */
    float output_min, output_max;

    /* The rest is filled in for your kernels only. Each tensor has the name of its key. */
    gv_tensor input, weights, bias, other, third, fourth, key, value, mask, mean, variance, indices, output;
    /* The input as [outer, axis_size, inner], around the layer's axis or else the last. `axis` is never negative. */
    int axis, outer, axis_size, inner;
    /* For each axis of the input: 1 if it is reduced; the first index of a slice, and its step; and as their keys. */
    int reduced[GV_RANK], starts[GV_RANK], steps[GV_RANK], pad_before[GV_RANK], pad_after[GV_RANK], perm[GV_RANK];
    /* Each of these is the key of its name, or 0 in a layer without that key. */
    int pad_mode, coordinates, nearest_mode, block_order;
    int pool_height, pool_width, ceil_mode, count_padding, output_padding_y, output_padding_x, block_size;
    int transpose_input, transpose_other, causal, dynamic;
    /* Under float input: the weights that share a scale, and the count of scales in each output channel. */
    int weights_block, weights_blocks;
    float alpha, beta, min, max, epsilon, score_scale;
    float pad_value; /* a code, if the input is quantised */
} gv_layer;

#ifndef __OPENCL_VERSION__
#include <stddef.h>
#ifdef __cplusplus
extern "C" {
#endif
/* Guarded, poisoned memory, aligned as by malloc. It lasts until the run ends, and is never freed. */
void *gv_alloc(size_t bytes);
/* To be returned, or called before a void function returns. The first fails the case; the second makes it unsupported. */
int gv_fail(const char *why);
int gv_decline(const char *why);
#ifdef __cplusplus
}
#endif
#endif

#endif

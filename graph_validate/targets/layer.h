/* The layer that a kernel is to compute. C and OpenCL C kernels, ours and yours, all get this struct. */
#ifndef GV_LAYER_H
#define GV_LAYER_H

enum { GV_CONV, GV_DEPTHWISE, GV_FULLY_CONNECTED, GV_SPACE_TO_DEPTH, GV_DEBUG };
enum { GV_F32, GV_F16, GV_BF16, GV_QASYMM8, GV_QASYMM8_SIGNED, GV_QSYMM16 };
enum { GV_NONE, GV_RELU, GV_RELU6 };
enum { GV_DEFAULT, GV_GEMM, GV_DIRECT, GV_WINOGRAD, GV_GEMV, GV_OPTIMIZED3X3 };

/* Depthwise has one group for each input channel. A fully connected layer is a 1x1 conv of 1x1 images.
   Space-to-depth has its block size as kernel size and stride. */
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
} gv_layer;

#endif

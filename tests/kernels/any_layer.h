/* One f32 output of many kinds of layer, from gv_layer alone. C and OpenCL C both include it. */
#ifndef __OPENCL_VERSION__
#include <math.h>
#define __constant const
#define __global
#endif
typedef __global const float *values;

/* The place in a tensor of an output's indices, where it is broadcast. `skipped` last axes count as index 0. */
static int place(__constant gv_tensor *t, int rank, const int *at, int skipped) {
    int flat = 0;
    for (int a = 0; a < t->rank; a++)
        flat = flat * t->shape[a] + (a < t->rank - skipped ? at[a + rank - t->rank] % t->shape[a] : 0);
    return flat;
}

static void indices(__constant gv_tensor *t, int flat, int *at) {
    for (int a = t->rank - 1; a >= 0; flat /= t->shape[a--]) at[a] = flat % t->shape[a];
}

static float pooled(__constant gv_layer *l, values x, const int *at) {
    int n = at[0], y = at[1 + l->nchw], u = at[2 + l->nchw], c = at[l->nchw ? 1 : 3];
    float top = -INFINITY;
    for (int i = 0; i < l->pool_height * l->pool_width; i++) {
        int h = y * l->stride_y - l->padding_top + i / l->pool_width, w = u * l->stride_x - l->padding_left + i % l->pool_width;
        if (h < 0 || w < 0 || h >= l->height || w >= l->width) continue;
        top = fmax(top, x[l->nchw ? ((n * l->channels + c) * l->height + h) * l->width + w
                                  : ((n * l->height + h) * l->width + w) * l->channels + c]);
    }
    return top;
}

static float moved(__constant gv_layer *l, values x, const int *at) {
    int from[GV_RANK];
    for (int a = 0; a < l->input.rank; a++) {
        int size = l->input.shape[l->perm[a]], i = l->starts[a] + at[a] * l->steps[a] - l->pad_before[a];
        int mirror = l->pad_mode == GV_SYMMETRIC;
        if ((i < 0 || i >= size) && l->pad_mode == GV_CONSTANT) return l->pad_value;
        if (l->pad_mode == GV_EDGE) i = i < 0 ? 0 : i < size ? i : size - 1;
        from[l->perm[a]] = i < 0 ? -i - mirror : i < size ? i : 2 * size - 2 + mirror - i;
    }
    return x[place(&l->input, l->input.rank, from, 0)];
}

static float largest(__constant gv_layer *l, values x, int flat) {
    int from[GV_RANK], terms = l->input.size / l->output.size;
    float top = -INFINITY;
    for (int term = 0; term < terms; term++) {
        int rest[2] = {flat, term};
        for (int a = l->input.rank - 1; a >= 0; a--) {
            from[a] = rest[l->reduced[a]] % l->input.shape[a];
            rest[l->reduced[a]] /= l->input.shape[a];
        }
        top = fmax(top, x[place(&l->input, l->input.rank, from, 0)]);
    }
    return top;
}

static float product(__constant gv_layer *l, values a, values b, const int *at) {
    int rank = l->output.rank, row = at[rank - 2], column = at[rank - 1];
    int rows = l->out_width, columns = l->out_channels, depth = l->transpose_input ? l->width : l->channels;
    a += place(&l->input, rank, at, 2), b += place(&l->other, rank, at, 2);
    float sum = 0;
    for (int k = 0; k < depth; k++)
        sum += a[l->transpose_input ? k * rows + row : row * depth + k] * b[l->transpose_other ? column * depth + k : k * columns + column];
    return sum;
}

static float unclamped(__constant gv_layer *l, values x, values second, int flat) {
    int at[GV_RANK], rank = l->output.rank, inner = flat % l->inner;
    indices(&l->output, flat, at);
    switch (l->layer) {
    case GV_CLIP: return fmin(fmax(x[flat], l->min), l->max);
    case GV_LEAKY_RELU: return x[flat] < 0 ? l->alpha * x[flat] : x[flat];
    case GV_SUB: return x[place(&l->input, rank, at, 0)] - second[place(&l->other, rank, at, 0)];
    case GV_MATMUL: return product(l, x, second, at);
    case GV_MAX_POOL: return pooled(l, x, at);
    case GV_REDUCE_MAX: return largest(l, x, flat);
    case GV_GATHER: {
        int index = ((__global const int *)second)[flat / l->inner % l->indices.size];
        return x[(flat / l->inner / l->indices.size * l->axis_size + (index + l->axis_size) % l->axis_size) * l->inner + inner];
    }
    default: return moved(l, x, at);
    }
}

static float one_output(__constant gv_layer *l, values x, values second, int flat) {
    float value = unclamped(l, x, second, flat);
    return value < l->output_min ? l->output_min : value > l->output_max ? l->output_max : value;
}

#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define EACH_OUTPUT int i = get_global_id(0);
#else
#define KERNEL void
#define EACH_OUTPUT for (int i = 0; i < l->output.size; i++)
#endif

KERNEL of_one(__constant gv_layer *l, values x, __global float *y) { EACH_OUTPUT y[i] = one_output(l, x, 0, i); }
KERNEL of_two(__constant gv_layer *l, values x, values z, __global float *y) { EACH_OUTPUT y[i] = one_output(l, x, z, i); }

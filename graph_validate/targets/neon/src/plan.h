/* What the weighted kernels of one arithmetic share. An arithmetic_*.h has defined `operand`, `sum` and `vector`. */
#include <math.h>
#include <string.h>

#include "job.h"

#define UNROLLED _Pragma("GCC unroll 16")

/* The kernels read a staged copy of the input: NHWC, in operands, with its padding in place. So no inner loop has
   to know a type, a layout or a border. */
typedef struct {
    gv_layer l;
    const gv_job *job;
    void *output;
    size_t group_inputs, group_outputs, taps, out_pixels;

    const operand *staged;
    operand *own_staging; /* NULL where the input already is what the kernel needs */
    size_t staged_height, staged_width;
    size_t repeats;                              /* copies of each input channel: the depth multiplier */
    size_t group_step, pixel_step, row_step;     /* in operands */
    size_t stretches, stretch;                   /* a kernel row is so many stretches of adjacent operands */

    operand *packed;
    sum *starts; /* what each output channel's sum starts from */
    const int32_t *rescalings;
    int shifts_left;             /* some multiplier is 1 or more */
    int least_steps, most_steps; /* from the output's offset */
    int input_shift, weights_shift; /* taken off each code when it becomes an operand */
} plan;

static inline size_t round_up(size_t count, size_t multiple) { return (count + multiple - 1) / multiple * multiple; }
static inline size_t lesser(size_t a, size_t b) { return a < b ? a : b; }

/* The first operand under the window of an output pixel. */
static inline const operand *window_of(const plan *p, size_t image, size_t y, size_t x) {
    return p->staged + (image * p->staged_height + y * p->l.stride_y) * p->row_step + x * p->l.stride_x * p->pixel_step;
}

static inline const operand *window_at(const plan *p, size_t pixel) {
    unsigned row = (unsigned)pixel / (unsigned)p->l.out_width, x = (unsigned)pixel % (unsigned)p->l.out_width;
    return window_of(p, row / (unsigned)p->l.out_height, row % (unsigned)p->l.out_height, x);
}

static inline size_t tap_offset(const plan *p, size_t ky, size_t kx) {
    return ky * p->l.dilation_y * p->row_step + kx * p->l.dilation_x * p->pixel_step;
}

/* Where the user's weights keep a value. `input` counts within the group. */
static inline size_t weight_index(const plan *p, size_t output, size_t tap, size_t input) {
    if (p->l.nchw) return (output * p->group_inputs + input) * p->taps + tap;
    if (p->l.layer == GV_DEPTHWISE) return tap * p->l.out_channels + output;
    return (output * p->taps + tap) * p->group_inputs + input;
}

/* Four channels of the output, in its own type, from the first byte on. */
typedef uint8x16_t results;

static __attribute__((noinline)) void scatter(char *output, const gv_layer *l, size_t pixel, size_t channel, size_t count, results values, size_t size) {
    size_t area = l->nchw ? (size_t)l->out_height * l->out_width : 1;
    size_t first = (pixel / area * l->out_channels + channel) * area + pixel % area;
    for (size_t lane = 0; lane < lesser(count, 4); lane++) memcpy(output + (first + lane * area) * size, (char *)&values + lane * size, size);
}

/* Stores up to four channels of a pixel. `size` is that of one, and a constant at each call. */
INLINE void store_values(const plan *p, size_t pixel, size_t channel, size_t count, results values, size_t size) {
    if (!p->l.nchw && count >= 4) memcpy((char *)p->output + (pixel * p->l.out_channels + channel) * size, &values, 4 * size);
    else scatter(p->output, &p->job->layer, pixel, channel, count, values, size);
}

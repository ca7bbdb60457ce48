/* The conv, depthwise and fully connected kernels, written once. The build defines ARITHMETIC as the header that
   says how to multiply and add, and PREPARE and RUN as the names of this instance's kernels. */
#include <arm_neon.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline, unused))

/* A tile of sums takes most of the vector registers, of which x86-64 has only 16 without AVX-512. */
#if defined(__aarch64__) || defined(__AVX512VL__)
#define MOST_TILE_VECTORS 4
#else
#define MOST_TILE_VECTORS 2
#endif

/* The same four bytes in every lane. */
INLINE int32x4_t splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return vdupq_n_s32(word);
}

#include "integer_steps.h"
#include ARITHMETIC

INLINE void finish(const plan *p, size_t pixel, size_t channel, size_t count, vector sums) {
    store_results(p, pixel, channel, count, finished(p, channel, sums));
}

#include "stage.h"
#ifdef TILE_ROWS
#include "gemm.h"
#endif
#if DEPTH_STEP == 1
#include "depthwise.h"
#include "direct.h"
#endif
#ifdef HAS_WINOGRAD
#include "winograd.h"
#endif

#define STARTS_SLACK 15 /* the widest panel may start at the last channel */

static const struct {
    void (*pack)(plan *p);
    void (*run)(const plan *p);
    size_t tile_height, tile_width;
} methods[] = {
#ifdef TILE_ROWS
    [GV_GEMM] = {pack_gemm, run_gemm, 1, 1},
#endif
#if DEPTH_STEP == 1
    [GV_DIRECT] = {pack_direct, run_direct, 1, 1},
    [GV_GEMV] = {pack_depthwise, run_depthwise, 1, 1},
    [GV_OPTIMIZED3X3] = {pack_depthwise, run_depthwise, 1, TILE_WIDTH},
#endif
#ifdef HAS_WINOGRAD
    [GV_WINOGRAD] = {pack_winograd, run_winograd, 2, 2},
#endif
};

static gv_job job;
static plan prepared;

static void pack(plan *p) {
    p->starts = scratch("packed-bias", (p->l.out_channels + STARTS_SLACK) * sizeof(sum));
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++)
        p->starts[output] = p->l.has_bias ? bias_at(p, output) : 0;
    methods[p->l.method].pack(p);
}

const char *PREPARE(const gv_argument *arguments) {
    job = job_of(arguments);
    const gv_layer *l = &job.layer;
    prepared = (plan){
        .l = *l,
        .job = &job,
        .group_inputs = l->channels / l->groups,
        .group_outputs = l->out_channels / l->groups,
        .taps = (size_t)l->weights_height * l->weights_width,
        .out_pixels = (size_t)l->batch * l->out_height * l->out_width,
    };
    prepare_values(&prepared);
    plan_staging(&prepared, methods[l->method].tile_height, methods[l->method].tile_width);
    if (!l->weights_as_inputs) pack(&prepared);
    return NULL;
}

const char *RUN(const gv_argument *arguments) {
    job = job_of(arguments);
    prepared.output = job.output;
    if (job.layer.weights_as_inputs) pack(&prepared);
    stage(&prepared);
    methods[job.layer.method].run(&prepared);
    return NULL;
}

/* Vectors run along the row where its terms are neighbours. Elsewhere each lane is a row of its own. */
#include "values.h"

#define LEAST_EXPONENT -87.5f /* below, the power is subnormal, and is flushed */
#define LOG2_E 1.44269504f
/* ln 2 in two parts. The first has so few bits that its product with a whole exponent is exact. */
#define LN2_HIGH 0.693359375f
#define LN2_LOW -2.12194440e-4f
#define DEGREE 7 /* of the Taylor series, whose next term is below 2^-27 within ln 2 / 2 of zero */

typedef struct {
    const gv_softmax *plan;
    const void *input;
    void *output;
} softmax_job;

/* exp(z) for z up to 0, as 2^n exp(z - n ln 2). */
INLINE float32x4_t power(float32x4_t z) {
    uint32x4_t vanishes = vcltq_f32(z, vdupq_n_f32(LEAST_EXPONENT));
    z = vmaxq_f32(z, vdupq_n_f32(LEAST_EXPONENT));
    int32x4_t n = vcvtnq_s32_f32(vmulq_n_f32(z, LOG2_E));
    float32x4_t rest = vmlsq_n_f32(vmlsq_n_f32(z, vcvtq_f32_s32(n), LN2_HIGH), vcvtq_f32_s32(n), LN2_LOW);
    float32x4_t series = vdupq_n_f32(1);
    for (int term = DEGREE; term > 0; term--) series = vmlaq_f32(vdupq_n_f32(1), series, vmulq_n_f32(rest, 1.0f / term));
    float32x4_t two_to_n = vreinterpretq_f32_s32(vshlq_n_s32(vaddq_s32(n, vdupq_n_s32(127)), 23));
    return vbslq_f32(vanishes, vdupq_n_f32(0), vmulq_f32(series, two_to_n));
}

INLINE float32x4_t term_at(const softmax_job *job, size_t index, size_t count, float32x4_t top) {
    float32x4_t distance = vsubq_f32(load(&job->plan->input, job->input, index, count, -INFINITY), top);
    return power(vmulq_n_f32(distance, job->plan->input_factor));
}

static void one_row_or_four(const void *context, size_t index) {
    const softmax_job *job = context;
    const gv_softmax *p = job->plan;
    int along = p->inner == 1;
    size_t vectors = ((size_t)p->inner + LANES - 1) / LANES, first = index % vectors * LANES, size = (size_t)p->length * p->inner;
    size_t start = index / vectors * size + first, end = start + size, step = along ? LANES : p->inner;
    size_t lanes = along ? LANES : least(LANES, p->inner - first);
    float32x4_t top = vdupq_n_f32(-INFINITY), sum = vdupq_n_f32(0);
    for (size_t at = start; at < end; at += step)
        top = vmaxq_f32(top, load(&p->input, job->input, at, least(lanes, end - at), -INFINITY));
    if (along) top = vdupq_n_f32(vmaxvq_f32(top));
    for (size_t at = start; at < end; at += step) sum = vaddq_f32(sum, term_at(job, at, least(lanes, end - at), top));
    if (along) sum = vdupq_n_f32(vaddvq_f32(sum));
    for (size_t at = start; at < end; at += step) {
        size_t count = least(lanes, end - at);
        store(&p->output, job->output, at, count, vmulq_n_f32(vdivq_f32(term_at(job, at, count, top), sum), p->output_factor));
    }
}

const char *softmax(const gv_argument *arguments) {
    softmax_job job = {arguments[0].buffer, arguments[1].buffer, arguments[2].buffer};
    parallel_for(job.plan->threads, (size_t)job.plan->outer * ((job.plan->inner + LANES - 1) / LANES), one_row_or_four, &job);
    return NULL;
}

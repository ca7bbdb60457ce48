/* As many four-lane multiply-adds as the processor can do. It negates its input, so that it passes as a `neg`. */
#include <arm_neon.h>

#define SUMS 12 /* enough to hide the latency of each */

void layer(const float *x, float *y, int count, int turns) {
    static volatile float kept;
    float32x4_t sums[SUMS], factor = vdupq_n_f32(kept);
    for (int at = 0; at < SUMS; at++) sums[at] = vdupq_n_f32(kept);
    for (int turn = 0; turn < turns; turn++)
        _Pragma("GCC unroll 12") for (int at = 0; at < SUMS; at++) sums[at] = vfmaq_f32(sums[at], factor, factor);
    for (int at = 0; at < SUMS; at++) kept = vaddvq_f32(sums[at]);
    for (int at = 0; at < count; at++) y[at] = -x[at];
}

/* Float tensors to operands, and sums back to floats. */
#include "bf16.h"

INLINE float float_at(const void *tensor, int type, size_t index) {
    if (type == GV_F32) return ((const float *)tensor)[index];
    uint16x4_t bits = vld1_dup_u16((const uint16_t *)tensor + index);
    if (type == GV_F16) return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(bits)), 0);
    return vgetq_lane_f32(vreinterpretq_f32_u32(vshlq_n_u32(vmovl_u16(bits), 16)), 0);
}

INLINE operand input_at(const void *input, int type, size_t index, int shift) {
    (void)shift;
    return (operand)float_at(input, type, index);
}

static operand weight_at(const plan *p, size_t index) { return (operand)float_at(p->job->weights, p->l.type, index); }
static sum bias_at(const plan *p, size_t output) { return (sum)float_at(p->job->bias, p->l.type, output); }
static void prepare_values(plan *p) { (void)p; }

#define INPUT_TYPES(X) X(GV_F32) X(GV_F16) X(GV_BF16)
#define INPUT_IS_OPERAND(p) (sizeof(operand) == element_size((p)->l.type))

INLINE results finished(const plan *p, size_t channel, vector sums) {
    (void)channel;
    float32x4_t values = as_f32(sums);
    if (p->l.activation != GV_NONE)
        values = vminq_f32(vmaxq_f32(values, vdupq_n_f32(p->l.output_min)), vdupq_n_f32(p->l.output_max));
    if (p->l.type == GV_F32) return vreinterpretq_u8_f32(values);
    uint16x4_t narrow = p->l.type == GV_F16 ? vreinterpret_u16_f16(vcvt_f16_f32(values)) : to_bf16(values);
    return vreinterpretq_u8_u16(vcombine_u16(narrow, narrow));
}

INLINE void store_results(const plan *p, size_t pixel, size_t channel, size_t count, results values) {
    if (p->l.type == GV_F32) store_values(p, pixel, channel, count, values, sizeof(float));
    else store_values(p, pixel, channel, count, values, sizeof(uint16_t));
}

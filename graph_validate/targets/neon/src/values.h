/* Up to four neighbouring elements of any type, as floats and back. No byte beyond them is touched. */
#include <arm_neon.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "job.h"
#include "plans.h"

#define INLINE static inline __attribute__((always_inline, unused))
#define LANES 4

#include "bf16.h"

INLINE size_t least(size_t a, size_t b) { return a < b ? a : b; }

/* A whole vector is one load or store, since its size is then a constant. */
INLINE void move_lanes(void *to, const void *from, size_t count, size_t size) {
    if (count == LANES) memcpy(to, from, LANES * size);
    else memcpy(to, from, count * size);
}

/* The lanes past `count` hold `spare`. */
INLINE float32x4_t load(const gv_values *v, const void *tensor, size_t index, size_t count, float spare) {
    static const uint32_t lane_numbers[LANES] = {0, 1, 2, 3};
    float32x4_t values;
    if (v->type == GV_F32) {
        float wide[LANES] = {0};
        move_lanes(wide, (const float *)tensor + index, count, sizeof *wide);
        values = vld1q_f32(wide);
    } else if (element_size(v->type) == 2) {
        uint16_t narrow[LANES] = {0};
        move_lanes(narrow, (const uint16_t *)tensor + index, count, sizeof *narrow);
        uint16x4_t bits = vld1_u16(narrow);
        if (v->type == GV_F16) values = vcvt_f32_f16(vreinterpret_f16_u16(bits));
        else if (v->type == GV_BF16) values = vreinterpretq_f32_u32(vshlq_n_u32(vmovl_u16(bits), 16));
        else values = vcvtq_f32_s32(vsubq_s32(vmovl_s16(vreinterpret_s16_u16(bits)), vdupq_n_s32(v->offset)));
    } else {
        uint8_t bytes[2 * LANES] = {0};
        move_lanes(bytes, (const uint8_t *)tensor + index, count, sizeof *bytes);
        uint8x8_t bits = vld1_u8(bytes);
        int16x8_t codes = v->type == GV_QASYMM8 ? vreinterpretq_s16_u16(vmovl_u8(bits)) : vmovl_s8(vreinterpret_s8_u8(bits));
        values = vcvtq_f32_s32(vsubq_s32(vmovl_s16(vget_low_s16(codes)), vdupq_n_s32(v->offset)));
    }
    return vbslq_f32(vcltq_u32(vld1q_u32(lane_numbers), vdupq_n_u32((uint32_t)count)), values, vdupq_n_f32(spare));
}

INLINE void store(const gv_values *v, void *tensor, size_t index, size_t count, float32x4_t values) {
    if (isfinite(v->low)) values = vminq_f32(vmaxq_f32(values, vdupq_n_f32(v->low)), vdupq_n_f32(v->high));
    if (v->type == GV_F32) {
        float wide[LANES];
        vst1q_f32(wide, values);
        move_lanes((float *)tensor + index, wide, count, sizeof *wide);
        return;
    }
    uint16x4_t bits;
    if (v->type == GV_F16) bits = vreinterpret_u16_f16(vcvt_f16_f32(values));
    else if (v->type == GV_BF16) bits = to_bf16(values);
    else bits = vreinterpret_u16_s16(vmovn_s32(vaddq_s32(vcvtnq_s32_f32(values), vdupq_n_s32(v->offset))));
    if (element_size(v->type) == 2) {
        uint16_t narrow[LANES];
        vst1_u16(narrow, bits);
        move_lanes((uint16_t *)tensor + index, narrow, count, sizeof *narrow);
    } else {
        uint8_t bytes[2 * LANES];
        vst1_u8(bytes, vmovn_u16(vcombine_u16(bits, bits)));
        move_lanes((uint8_t *)tensor + index, bytes, count, sizeof *bytes);
    }
}

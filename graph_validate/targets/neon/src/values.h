/* Up to four elements of any type, a step apart, as a vector and back. No byte beyond them is touched. */
#include <arm_neon.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "job.h"
#include "plans.h"
#include "indices.h"

#define INLINE static inline __attribute__((always_inline, unused))
#define SHARED static __attribute__((unused)) /* for what is too long to repeat at each use */
#define TASK_TERMS 8192                       /* enough work to be worth handing to a thread */
#define UNROLLED _Pragma("GCC unroll 16")
#define ALL(value) vdupq_n_f32(value)

#include "bf16.h"
#include "narrow_floats.h"

/* A whole vector is one load or store, since its size is then a constant. */
INLINE void move_lanes(void *to, int to_step, const void *from, int from_step, int count, size_t size) {
    if (count == LANES && to_step == 1 && from_step == 1) memcpy(to, from, LANES * size);
    else
        for (int lane = 0; lane < count; lane++)
            memcpy((char *)to + (size_t)lane * to_step * size, (const char *)from + (size_t)lane * from_step * size, size);
}

INLINE uint16x4_t load_16(const void *tensor, int index, int step, int count) {
    uint16_t lanes[LANES] = {0};
    move_lanes(lanes, 1, (const uint16_t *)tensor + index, step, count, sizeof *lanes);
    return vld1_u16(lanes);
}

INLINE uint8x8_t load_8(const void *tensor, int index, int step, int count) {
    uint8_t bytes[2 * LANES] = {0};
    move_lanes(bytes, 1, (const uint8_t *)tensor + index, step, count, sizeof *bytes);
    return vld1_u8(bytes);
}

INLINE uint32x4_t first_lanes(int count) {
    static const uint32_t numbers[LANES] = {0, 1, 2, 3};
    return vcltq_u32(vld1q_u32(numbers), vdupq_n_u32((uint32_t)count));
}

/* Codes less their offset. The lanes past `count` hold 0. */
SHARED int32x4_t load_codes(const gv_values *v, const void *tensor, int index, int step, int count) {
    if (v->type == GV_INT32 || v->type == GV_INT64) {
        int32_t lanes[LANES] = {0};
        int words = v->type == GV_INT64 ? 2 : 1; /* the low one comes first */
        move_lanes(lanes, 1, (const int32_t *)tensor + (size_t)index * words, step * words, count, sizeof *lanes);
        return vld1q_s32(lanes);
    }
    int16x4_t codes;
    if (v->type == GV_QSYMM16) codes = vreinterpret_s16_u16(load_16(tensor, index, step, count));
    else {
        uint8x8_t bits = load_8(tensor, index, step, count);
        codes = vget_low_s16(v->type == GV_QASYMM8 ? vreinterpretq_s16_u16(vmovl_u8(bits)) : vmovl_s8(vreinterpret_s8_u8(bits)));
    }
    return vandq_s32(vsubq_s32(vmovl_s16(codes), vdupq_n_s32(v->offset)), vreinterpretq_s32_u32(first_lanes(count)));
}

SHARED float32x4_t load_any(const gv_values *v, const void *tensor, int index, int step, int count) {
    if (is_code(v)) return vcvtq_f32_s32(load_codes(v, tensor, index, step, count));
    if (is_fp8(v->type)) return widened(v->type, vget_low_u16(vmovl_u8(load_8(tensor, index, step, count))));
    if (v->type != GV_F32) return widened(v->type, load_16(tensor, index, step, count));
    float lanes[LANES] = {0};
    move_lanes(lanes, 1, (const float *)tensor + index, step, count, sizeof *lanes);
    return vld1q_f32(lanes);
}

/* Floats, or codes less their offset. The lanes past `count` hold 0. */
INLINE float32x4_t load(const gv_values *v, const void *tensor, int index, int step, int count) {
    if (v->type == GV_F32 && count == LANES && step == 1) return vld1q_f32((const float *)tensor + index);
    if (v->type == GV_F32 && count == LANES && step == 0) return vld1q_dup_f32((const float *)tensor + index);
    return load_any(v, tensor, index, step, count);
}

/* It keeps `a` where either is NaN. Through SIMDe, that costs much less than what vmaxq_f32 promises. */
INLINE float32x4_t larger(float32x4_t a, float32x4_t b) { return vbslq_f32(vcgtq_f32(b, a), b, a); }

INLINE float32x4_t or_else(float32x4_t values, int count, float spare) {
    return count == LANES ? values : vbslq_f32(first_lanes(count), values, vdupq_n_f32(spare));
}

/* To an int32 or an int64 tensor. */
SHARED void store_whole(const gv_values *v, void *tensor, int index, int step, int count, int32x4_t values) {
    if (v->type == GV_INT32) {
        int32_t lanes[LANES];
        vst1q_s32(lanes, values);
        move_lanes((int32_t *)tensor + index, step, lanes, 1, count, sizeof *lanes);
        return;
    }
    int64_t wide[LANES];
    vst1q_s64(wide, vmovl_s32(vget_low_s32(values)));
    vst1q_s64(wide + 2, vmovl_s32(vget_high_s32(values)));
    move_lanes((int64_t *)tensor + index, step, wide, 1, count, sizeof *wide);
}

SHARED void store_any(const gv_values *v, void *tensor, int index, int step, int count, float32x4_t values) {
    if (v->type == GV_F32) {
        float wide[LANES];
        vst1q_f32(wide, values);
        move_lanes((float *)tensor + index, step, wide, 1, count, sizeof *wide);
        return;
    }
    if (v->type == GV_INT32 || v->type == GV_INT64) {
        store_whole(v, tensor, index, step, count, vcvtnq_s32_f32(values));
        return;
    }
    uint16x4_t bits;
    if (v->type == GV_F16) bits = vreinterpret_u16_f16(vcvt_f16_f32(values));
    else if (v->type == GV_BF16) bits = to_bf16(values);
    else if (is_fp8(v->type)) bits = to_fp8(v->type, values);
    else bits = vreinterpret_u16_s16(vmovn_s32(vaddq_s32(vcvtnq_s32_f32(values), vdupq_n_s32(v->offset))));
    if (element_size(v->type) == 2) {
        uint16_t narrow[LANES];
        vst1_u16(narrow, bits);
        move_lanes((uint16_t *)tensor + index, step, narrow, 1, count, sizeof *narrow);
    } else {
        uint8_t bytes[2 * LANES];
        vst1_u8(bytes, vmovn_u16(vcombine_u16(bits, bits)));
        move_lanes((uint8_t *)tensor + index, step, bytes, 1, count, sizeof *bytes);
    }
}

/* Times the output's factor, and within its limits. */
INLINE void store(const gv_values *v, void *tensor, int index, int step, int count, float32x4_t values) {
    values = vmulq_n_f32(values, v->factor);
    if (isfinite(v->low)) values = vminq_f32(vmaxq_f32(values, vdupq_n_f32(v->low)), vdupq_n_f32(v->high));
    if (v->type == GV_F32 && count == LANES && step == 1) vst1q_f32((float *)tensor + index, values);
    else store_any(v, tensor, index, step, count, values);
}

/* A kernel's arguments: its plan, then its tensors, and last its output. */
typedef void item(const gv_argument *arguments, int index);

typedef struct {
    const gv_argument *arguments;
    item *work;
    int count, per_task;
} items;

static void some_items(const void *context, size_t number) {
    const items *all = context;
    int first = (int)number * all->per_task, end = least(first + all->per_task, all->count);
    for (int index = first; index < end; index++) all->work(all->arguments, index);
}

/* Calls `work` for each index below `count`. Each has about `terms` values to deal with. */
INLINE const char *for_each(int threads, int count, size_t terms, item *work, const gv_argument *arguments) {
    items all = {arguments, work, count, (int)(TASK_TERMS / terms) + 1};
    parallel_for(threads, (count + all.per_task - 1) / all.per_task, some_items, &all);
    return NULL;
}

/* The narrow float types as their bits, and back. */

/* e5m2 is the high byte of an f16. e4m3 is an f16 with one exponent bit fewer, which makes it 256 times too small. */
INLINE float32x4_t widened(int type, uint16x4_t bits) {
    if (type == GV_BF16) return vreinterpretq_f32_u32(vshlq_n_u32(vmovl_u16(bits), 16));
    if (type == GV_F8E5M2) bits = vshl_n_u16(bits, 8);
    if (type == GV_F8E4M3) {
        uint16x4_t size = vand_u16(bits, vdup_n_u16(0x7F)), is_nan = vceq_u16(size, vdup_n_u16(0x7F));
        bits = vorr_u16(vorr_u16(vshl_n_u16(size, 7), vshl_n_u16(veor_u16(bits, size), 8)), is_nan);
    }
    float32x4_t values = vcvt_f32_f16(vreinterpret_f16_u16(bits));
    return type == GV_F8E4M3 ? vmulq_n_f32(values, 256) : values;
}

/* To nearest, ties to even, and saturating. A sum with a power of two rounds the size to whole steps of its exponent. */
SHARED uint16x4_t to_fp8(int type, float32x4_t values) {
    int mantissa = type == GV_F8E4M3 ? 3 : 2;
    uint32x4_t least_normal = vdupq_n_u32((type == GV_F8E4M3 ? 127 - 6 : 127 - 14) << 23);
    float32x4_t size = vminq_f32(vabsq_f32(values), ALL(type == GV_F8E4M3 ? 448 : 57344));
    uint32x4_t exponent = vmaxq_u32(vandq_u32(vreinterpretq_u32_f32(size), vdupq_n_u32(0x7F800000)), least_normal);
    uint32x4_t power = vaddq_u32(exponent, vdupq_n_u32((uint32_t)(23 - mantissa) << 23));
    uint32x4_t steps = vsubq_u32(vreinterpretq_u32_f32(vaddq_f32(size, vreinterpretq_f32_u32(power))), power);
    uint32x4_t code = vmlaq_n_u32(steps, vshrq_n_u32(vsubq_u32(exponent, least_normal), 23), 1u << mantissa);
    code = vorrq_u32(code, vshlq_n_u32(vshrq_n_u32(vreinterpretq_u32_f32(values), 31), 7));
    return vmovn_u32(vbslq_u32(vceqq_f32(values, values), code, vdupq_n_u32(0x7F)));
}

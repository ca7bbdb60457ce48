/* Float to bfloat16, which Armv8.0 has no instruction for. */
/* To nearest, ties to even. The carry could turn a NaN into zero, so a NaN goes around it. */
INLINE uint16x4_t to_bf16(float32x4_t values) {
    uint32x4_t bits = vreinterpretq_u32_f32(values);
    uint32x4_t odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
    uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7FFF)));
    return vshrn_n_u32(vbslq_u32(vceqq_f32(values, values), rounded, vdupq_n_u32(0x7FC00000)), 16);
}

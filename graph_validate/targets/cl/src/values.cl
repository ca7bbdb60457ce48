/* One element of any type, as a float and back. The type is a run-time argument, so one program serves them all. */
static float load(__constant gv_values *v, __global const uchar *tensor, int index) {
    switch (v->type) {
    case GV_F32: return ((__global const float *)tensor)[index];
    case GV_F16: return vload_half(index, (__global const half *)tensor); /* needs no cl_khr_fp16 */
    case GV_BF16: return as_float((uint)((__global const ushort *)tensor)[index] << 16);
    case GV_QASYMM8: return tensor[index] - v->offset;
    case GV_QASYMM8_SIGNED: return ((__global const char *)tensor)[index] - v->offset;
    default: return ((__global const short *)tensor)[index] - v->offset;
    }
}

/* To nearest, ties to even. The carry could turn a NaN into zero, so a NaN goes around it. */
static ushort to_bf16(float value) {
    uint bits = as_uint(value);
    return isnan(value) ? 0x7FC0 : (bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16;
}

static void store(__constant gv_values *v, __global uchar *tensor, int index, float value) {
    value = value < v->low ? v->low : value > v->high ? v->high : value; /* a NaN stays, which clamp() does not promise */
    switch (v->type) {
    case GV_F32: ((__global float *)tensor)[index] = value; break;
    case GV_F16: vstore_half_rte(value, index, (__global half *)tensor); break;
    case GV_BF16: ((__global ushort *)tensor)[index] = to_bf16(value); break;
    case GV_QSYMM16: ((__global short *)tensor)[index] = (int)rint(value) + v->offset; break;
    default: tensor[index] = (int)rint(value) + v->offset;
    }
}

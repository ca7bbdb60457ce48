/* Quantised tensors to operands. */
INLINE int code_at(const void *tensor, int type, size_t index) {
    if (type == GV_QASYMM8) return ((const uint8_t *)tensor)[index];
    return type == GV_QASYMM8_SIGNED ? ((const int8_t *)tensor)[index] : ((const int16_t *)tensor)[index];
}

INLINE operand input_at(const void *input, int type, size_t index, int shift) {
    return (operand)(code_at(input, type, index) - shift);
}

static operand weight_at(const plan *p, size_t index) {
    return (operand)(code_at(p->job->weights, p->l.weights_type, index) - p->weights_shift);
}

static sum bias_at(const plan *p, size_t output) {
    return p->l.type == GV_QSYMM16 ? (sum)((const int64_t *)p->job->bias)[output] : ((const int32_t *)p->job->bias)[output];
}

#define INPUT_TYPES(X) X(GV_QASYMM8) X(GV_QASYMM8_SIGNED) X(GV_QSYMM16)
#define INPUT_IS_OPERAND(p) 0

static inline int middle_code(int type) { return type == GV_QASYMM8 ? 128 : 0; }

static void choose_shifts(plan *p) {
    p->input_shift = p->l.offset;
    p->weights_shift = p->l.weights_offset;
#ifdef INPUT_MIDDLE /* the operand that the middle code becomes */
    p->input_shift = middle_code(p->l.type) - INPUT_MIDDLE;
#endif
#ifdef CENTRES_WEIGHTS
    p->weights_shift = middle_code(p->l.weights_type);
#endif
}

/* An output channel's multiplier as mantissa * 2^(exponent - 31), with the mantissa from 2^30 to below 2^31. */
static int32_t fixed_point(const plan *p, size_t output, int *exponent) {
    double multiplier = (double)p->l.scale * p->job->weights_scale[output] / p->l.output_scale;
    int64_t mantissa = llround(ldexp(frexp(multiplier, exponent), 31));
    if (mantissa >> 31) {
        mantissa /= 2;
        ++*exponent;
    }
    if (*exponent > 30) *exponent = 30; /* any sum but zero saturates already */
    return (int32_t)mantissa;
}

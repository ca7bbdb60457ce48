/* A product with weights in GGUF's Q4_0, on views of larger tensors. docs/kernels.md has the command. */
#include <stddef.h>
#include <stdint.h>

/* 32 weights. Byte i has the code of weight i in its low half, and that of weight i + 16 in its high half. */
typedef struct {
    _Float16 d;
    uint8_t qs[16];
} block;

void mul_q4_0(const void *weights, size_t row_bytes, const float *x, int x_stride, float *y, int y_stride,
              int rows, int inputs, int outputs) {
#ifdef PLANT_BUG
    x_stride = inputs;
#endif
    for (int row = 0; row < rows; row++) {
        for (int output = 0; output < outputs; output++) {
            const block *blocks = (const block *)((const char *)weights + output * row_bytes);
            float sum = 0;
            for (int at = 0; at < inputs / 32; at++) {
                const float *own = x + row * x_stride + 32 * at;
                float part = 0;
                for (int i = 0; i < 16; i++)
                    part += ((blocks[at].qs[i] & 15) - 8) * own[i] + ((blocks[at].qs[i] >> 4) - 8) * own[i + 16];
                sum += (float)blocks[at].d * part;
            }
            y[row * y_stride + output] = sum;
        }
    }
}

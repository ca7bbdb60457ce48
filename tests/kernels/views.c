/* Kernels that take strides and offsets. Each macro plants a fault. */
#ifndef LDA
#define LDA lda
#endif
#ifndef LDB
#define LDB ldb
#endif
#ifndef LDC
#define LDC ldc
#endif
#ifndef START
#define START start
#endif

void gemm(int m, int n, int k, const float *a, int lda, const float *b, int ldb, float *c, int ldc) {
    for (int i = 0; i < m; i++) {
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int p = 0; p < k; p++) sum += a[i * LDA + p] * b[p * LDB + j];
            c[i * LDC + j] = sum;
        }
#ifdef CLEARS_THE_GAP
        for (int j = n; j < ldc && i < m - 1; j++) c[i * ldc + j] = 0;
#endif
    }
}

void negate(const float *x, int start, int step, float *y, int count) {
    for (int i = 0; i < count; i++) y[i] = -x[START + i * step];
}

/* It reads each value after it has written to its place, which only matters in place. */
void running_sum(const float *x, float *y, int rows, int columns) {
    for (int row = 0; row < rows; row++, x += columns, y += columns) {
        float total = 0;
        for (int i = 0; i < columns; i++) {
#ifdef WRITES_FIRST
            y[i] = total;
#endif
            y[i] = total += x[i];
        }
    }
}

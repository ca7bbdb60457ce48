/* Convolution as a matrix product of windows and packed filters, in register tiles of TILE_ROWS pixels by
   TILE_VECTORS vectors of output channels. The windows are read in place: no im2col copy is made. */
#define PANEL (4 * TILE_VECTORS)
#define BLOCK_BYTES 131072 /* the panels of one task stay in the second-level cache */

static size_t panel_size(const plan *p) { return p->taps * p->group_step * PANEL; }
static size_t group_panels(const plan *p) { return round_up(p->group_outputs, PANEL) / PANEL; }
static size_t block_panels(const plan *p) { return BLOCK_BYTES / (panel_size(p) * sizeof(operand)) + 1; }
static size_t group_blocks(const plan *p) { return round_up(group_panels(p), block_panels(p)) / block_panels(p); }
static size_t pixel_tiles(const plan *p) { return round_up(p->out_pixels, TILE_ROWS) / TILE_ROWS; }

/* A panel is [tap][input / DEPTH_STEP][column][input % DEPTH_STEP]. */
static size_t packed_index(const plan *p, size_t column, size_t tap, size_t input) {
    return (tap * p->group_step + input - input % DEPTH_STEP) * PANEL + column * DEPTH_STEP + input % DEPTH_STEP;
}

/* Where operands are centred and so keep a rest of their offset:
   sum (x - a)(w - b) = sum x w - a sum (w - b) - b sum x.
   The middle term joins the bias. For the last, a panel of ones follows the filters. */
static void pack_gemm(plan *p) {
    size_t panels = p->l.groups * group_panels(p);
    int input_rest = p->l.offset - p->input_shift, weights_rest = p->l.weights_offset - p->weights_shift;
    size_t size = (panels + (weights_rest != 0)) * panel_size(p) * sizeof(operand);
    p->packed = memset(scratch("packed-weights", size), 0, size);
    for (size_t output = 0; output < (size_t)p->l.out_channels; output++) {
        size_t group = output / p->group_outputs, column = output % p->group_outputs;
        operand *panel = p->packed + (group * group_panels(p) + column / PANEL) * panel_size(p);
        for (size_t tap = 0; tap < p->taps; tap++)
            for (size_t input = 0; input < p->group_inputs; input++) {
                operand weight = weight_at(p, weight_index(p, output, tap, input));
                panel[packed_index(p, column % PANEL, tap, input)] = weight;
                if (input_rest) p->starts[output] -= (sum)(input_rest * (weight - weights_rest));
                if (weights_rest) p->packed[panels * panel_size(p) + packed_index(p, 0, tap, input)] = 1;
            }
    }
}

#define FOR_EACH_ROW UNROLLED for (size_t row = 0; row < rows; row++)
#define FOR_EACH_VECTOR UNROLLED for (size_t column = 0; column < vectors; column++)

/* `rows` and `vectors` are constants at each call, so that the sums stay in registers. */
INLINE void multiply_tile(const plan *p, size_t rows, size_t vectors, const operand *const *windows, const operand *w,
                          vector sums[][TILE_VECTORS]) {
#ifdef MULTIPLIES_MATRICES
    vector squares[TILE_ROWS / 2][2 * TILE_VECTORS] = {0}; /* each has two outputs of two rows */
#endif
    for (size_t ky = 0; ky < (size_t)p->l.weights_height; ky++)
        for (size_t kx = 0; kx < p->stretches; kx++)
            for (size_t at = tap_offset(p, ky, kx), end = at + p->stretch; at < end; at += DEPTH_STEP, w += PANEL * DEPTH_STEP) {
#ifdef MULTIPLIES_MATRICES
                UNROLLED for (size_t row = 0; row < rows; row += 2) {
                    operands x = vcombine_s8(vld1_s8(windows[row] + at), vld1_s8(windows[lesser(row + 1, rows - 1)] + at));
                    UNROLLED for (size_t pair = 0; pair < 2 * vectors; pair++)
                        squares[row / 2][pair] = vmmlaq_s32(squares[row / 2][pair], x, vld1q_s8(w + 2 * pair * DEPTH_STEP));
                }
#else
                operands weights[TILE_VECTORS];
                FOR_EACH_VECTOR weights[column] = load_operands(w + 4 * column * DEPTH_STEP);
                FOR_EACH_ROW {
                    operands x = splat_operand(windows[row] + at);
                    FOR_EACH_VECTOR sums[row][column] = multiply_add(sums[row][column], weights[column], x);
                }
#endif
            }
#ifdef MULTIPLIES_MATRICES
    FOR_EACH_ROW FOR_EACH_VECTOR sums[row][column] = vaddq_s32(sums[row][column], row_of(squares[row / 2] + 2 * column, row % 2));
#endif
}

INLINE void gemm_panel(const plan *p, size_t rows, size_t vectors, const operand *const *windows, const sum *corrections,
                       size_t pixel, size_t group, size_t panel) {
    size_t channel = group * p->group_outputs + panel * PANEL, count = p->group_outputs - panel * PANEL;
    vector sums[TILE_ROWS][TILE_VECTORS];
    FOR_EACH_ROW FOR_EACH_VECTOR {
        sums[row][column] = load_sums(p->starts + channel + 4 * column);
#ifdef CENTRES_WEIGHTS
        sums[row][column] = vsubq_s32(sums[row][column], vdupq_n_s32(corrections[row]));
#else
        (void)corrections;
#endif
    }
    multiply_tile(p, rows, vectors, windows, p->packed + (group * group_panels(p) + panel) * panel_size(p), sums);
    sum done[TILE_ROWS][PANEL];
    FOR_EACH_ROW FOR_EACH_VECTOR store_sums(done[row] + 4 * column, sums[row][column]);
    for (size_t at = 0; at < lesser(count, 4 * vectors); at += 4)
        for (size_t row = 0; row < lesser(rows, p->out_pixels - pixel); row++)
            finish(p, pixel + row, channel + at, count - at, load_sums(done[row] + at));
}

INLINE void gemm_rows(const plan *p, size_t rows, size_t pixel, size_t group, size_t first_panel, size_t end_panel) {
    const operand *windows[TILE_ROWS];
    sum corrections[TILE_ROWS] = {0};
    /* Rows past the last pixel repeat it, and are not stored. */
    FOR_EACH_ROW windows[row] = window_at(p, lesser(pixel + row, p->out_pixels - 1)) + group * p->group_step;
#ifdef CENTRES_WEIGHTS
    int32_t weights_rest = p->l.weights_offset - p->weights_shift;
    if (weights_rest) {
        vector totals[TILE_ROWS][TILE_VECTORS] = {0};
        multiply_tile(p, rows, 1, windows, p->packed + p->l.groups * group_panels(p) * panel_size(p), totals);
        FOR_EACH_ROW corrections[row] = weights_rest * vgetq_lane_s32(totals[row][0], 0);
    }
#endif
    for (size_t panel = first_panel; panel < end_panel; panel++)
        gemm_panel(p, rows, TILE_VECTORS, windows, corrections, pixel, group, panel);
}

static void gemm_task(const void *context, size_t index) {
    const plan own = *(const plan *)context, *p = &own; /* a copy that no store to the output can alias */
    size_t pixel = index % pixel_tiles(p) * TILE_ROWS, block = index / pixel_tiles(p);
    size_t group = block / group_blocks(p), first = block % group_blocks(p) * block_panels(p);
    size_t end = lesser(first + block_panels(p), group_panels(p));
    if (pixel + 1 == p->out_pixels)
        gemm_rows(p, 1, pixel, group, first, end);
    else
        gemm_rows(p, TILE_ROWS, pixel, group, first, end);
}

static void run_gemm(const plan *p) {
    parallel_for(p->l.threads, p->l.groups * group_blocks(p) * pixel_tiles(p), gemm_task, p);
}

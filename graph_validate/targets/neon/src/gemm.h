/* Convolution as a matrix product of windows and packed filters, in register tiles of TILE_ROWS pixels by PANEL
   output channels. The windows are read in place: no im2col copy is made. */
#define PANEL 8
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

/* `rows` is a constant at each call, so that the sums stay in registers. */
INLINE void multiply_tile(const plan *p, size_t rows, const operand *const *windows, const operand *w, vector sums[][2]) {
    for (size_t ky = 0; ky < (size_t)p->l.weights_height; ky++)
        for (size_t kx = 0; kx < p->stretches; kx++)
            for (size_t at = tap_offset(p, ky, kx), end = at + p->stretch; at < end; at += DEPTH_STEP) {
                operands low = load_operands(w), high = load_operands(w + 4 * DEPTH_STEP);
                w += PANEL * DEPTH_STEP;
                UNROLLED for (size_t row = 0; row < rows; row++) {
                    operands x = splat_operand(windows[row] + at);
                    sums[row][0] = multiply_add(sums[row][0], low, x);
                    sums[row][1] = multiply_add(sums[row][1], high, x);
                }
            }
}

INLINE void gemm_rows(const plan *p, size_t rows, size_t pixel, size_t group, size_t first_panel, size_t end_panel) {
    const operand *windows[TILE_ROWS];
    vector sums[TILE_ROWS][2];
    /* Rows past the last pixel repeat it, and are not stored. */
    UNROLLED for (size_t row = 0; row < rows; row++)
        windows[row] = window_at(p, lesser(pixel + row, p->out_pixels - 1)) + group * p->group_step;
#ifdef CENTRES_WEIGHTS
    int32_t corrections[TILE_ROWS] = {0}, weights_rest = p->l.weights_offset - p->weights_shift;
    if (weights_rest) {
        UNROLLED for (size_t row = 0; row < rows; row++) sums[row][0] = sums[row][1] = vdupq_n_s32(0);
        multiply_tile(p, rows, windows, p->packed + p->l.groups * group_panels(p) * panel_size(p), sums);
        UNROLLED for (size_t row = 0; row < rows; row++) corrections[row] = weights_rest * vgetq_lane_s32(sums[row][0], 0);
    }
#endif
    for (size_t panel = first_panel; panel < end_panel; panel++) {
        size_t channel = group * p->group_outputs + panel * PANEL, count = p->group_outputs - panel * PANEL;
        UNROLLED for (size_t at = 0; at < 2 * rows; at++) {
            sums[at / 2][at % 2] = load_sums(p->starts + channel + at % 2 * 4);
#ifdef CENTRES_WEIGHTS
            sums[at / 2][at % 2] = vsubq_s32(sums[at / 2][at % 2], vdupq_n_s32(corrections[at / 2]));
#endif
        }
        multiply_tile(p, rows, windows, p->packed + (group * group_panels(p) + panel) * panel_size(p), sums);
        sum done[TILE_ROWS][PANEL];
        UNROLLED for (size_t at = 0; at < 2 * rows; at++) store_sums(done[at / 2] + at % 2 * 4, sums[at / 2][at % 2]);
        for (size_t row = 0; row < lesser(rows, p->out_pixels - pixel); row++) {
            finish(p, pixel + row, channel, count, load_sums(done[row]));
            if (count > 4) finish(p, pixel + row, channel + 4, count - 4, load_sums(done[row] + 4));
        }
    }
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

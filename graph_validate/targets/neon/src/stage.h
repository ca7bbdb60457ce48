/* Stage the input: see `plan`. */
#define STAGED_SLACK 3 /* a vector of channels may start at the very last operand */

/* `tile` is how many outputs, down and across, the kernel computes whether or not they exist. */
static void plan_staging(plan *p, size_t tile_height, size_t tile_width) {
    const gv_layer *l = &p->l;
    p->staged_height = (round_up(l->out_height, tile_height) - 1) * l->stride_y + (l->weights_height - 1) * (size_t)l->dilation_y + 1;
    p->staged_width = (round_up(l->out_width, tile_width) - 1) * l->stride_x + (l->weights_width - 1) * (size_t)l->dilation_x + 1;
    p->repeats = l->layer == GV_DEPTHWISE ? p->group_outputs : 1;
    p->group_step = round_up(p->group_inputs * p->repeats, DEPTH_STEP);
    p->pixel_step = p->group_step * l->groups;
    p->row_step = p->pixel_step * p->staged_width;
    int adjacent_taps = l->groups == 1 && l->dilation_x == 1;
    p->stretches = adjacent_taps ? 1 : l->weights_width;
    p->stretch = p->group_step * l->weights_width / p->stretches;

    int as_it_is = INPUT_IS_OPERAND(p) && !l->nchw && p->pixel_step == (size_t)l->channels && !l->padding_top &&
                   !l->padding_left && p->staged_height == (size_t)l->height && p->staged_width == (size_t)l->width;
    size_t vector_span = l->layer == GV_DEPTHWISE ? p->pixel_step : p->group_inputs;
    int stays_inside = l->method == GV_GEMM || l->method == GV_DIRECT || vector_span % 4 == 0;
    size_t count = l->batch * p->staged_height * p->row_step + STAGED_SLACK;
    p->own_staging = as_it_is && stays_inside ? NULL : scratch("staged-input", round_up(count * sizeof(operand), 64));
}

static void fill(operand *to, size_t count, operand value) {
    for (size_t at = 0; at < count; at++) to[at] = value;
}

/* `type` is a constant at each call, so that the compiler can vectorise the conversion. */
INLINE void stage_pixels(const plan *p, operand *restrict to, size_t image, size_t y, size_t count, int type) {
    const gv_layer *l = &p->l;
    const void *restrict input = p->job->input;
    int shift = p->input_shift;
    size_t area = l->nchw ? (size_t)l->height * l->width : 1, step = l->nchw ? 1 : l->channels;
    size_t first = image * l->height * l->width * l->channels + y * l->width * step;
    if (!l->nchw && p->pixel_step == (size_t)l->channels) {
        for (size_t at = 0; at < count * step; at++) to[at] = input_at(input, type, first + at, shift);
        return;
    }
    size_t groups = l->groups, inputs = p->group_inputs, repeats = p->repeats, group_step = p->group_step;
    fill(to, count * p->pixel_step, 0);
    for (size_t group = 0; group < groups; group++)
        for (size_t c = 0; c < inputs * repeats; c++) {
            size_t from = first + (group * inputs + c / repeats) * area;
            for (size_t x = 0; x < count; x++)
                to[(x * groups + group) * group_step + c] = input_at(input, type, from + x * step, shift);
        }
}

static void stage_row(const void *context, size_t row) {
    const plan *p = context;
    const gv_layer *l = &p->l;
    operand *to = p->own_staging + row * p->row_step;
    /* Padding holds the offset, not code 0: code 0 is a large negative real value. */
    operand zero = (operand)(l->offset - p->input_shift);
    size_t y = row % p->staged_height - l->padding_top; /* wraps around above the image */
    size_t left = lesser(l->padding_left, p->staged_width);
    size_t count = y < (size_t)l->height ? lesser(l->width, p->staged_width - left) : 0;
    fill(to, left * p->pixel_step, zero);
    fill(to + (left + count) * p->pixel_step, (p->staged_width - left - count) * p->pixel_step, zero);
#define STAGE_TYPE(TYPE) \
    if (l->type == TYPE) stage_pixels(p, to + left * p->pixel_step, row / p->staged_height, y, count, TYPE);
    INPUT_TYPES(STAGE_TYPE)
}

static void stage(plan *p) {
    p->staged = p->own_staging ? p->own_staging : p->job->input;
    if (p->own_staging) parallel_for(p->l.threads, p->l.batch * p->staged_height, stage_row, p);
}

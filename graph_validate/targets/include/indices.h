/* The index arithmetic of the plans, in C and OpenCL C alike. */
#ifndef GV_INDICES_H
#define GV_INDICES_H

#ifdef __OPENCL_VERSION__
#define GV_PLANNED __constant
#define LANES 16
#else
#define GV_PLANNED const
#define LANES 4
#endif

static inline int least(int a, int b) { return a < b ? a : b; }
static inline int most(int a, int b) { return a > b ? a : b; }
static inline int covering(int count, int size) { return (count + size - 1) / size; }
static inline int vectors(int count) { return covering(count, LANES); }

static inline int is_fp8(int type) { return type == GV_F8E4M3 || type == GV_F8E5M2; }
static inline int is_code(GV_PLANNED gv_values *v) { return v->type >= GV_QASYMM8 && !is_fp8(v->type); }

typedef struct {
    int first, second, third;
} gv_places;

/* Where a walk's tensors are, `at` innermost steps after its start. */
static inline gv_places places_at(GV_PLANNED gv_walk *walk, int at) {
    gv_places places = {0, 0, 0};
    for (int axis = GV_RANK - 1; at; axis--) {
        int before = at / walk->sizes[axis], index = at - before * walk->sizes[axis];
        places.first += index * walk->first_steps[axis];
        places.second += index * walk->second_steps[axis];
        places.third += index * walk->third_steps[axis];
        at = before;
    }
    return places;
}

/* These are computed on integers, and are exact over the whole of int32. */
static inline int is_whole(GV_PLANNED gv_binary *p) {
    return p->output.type == GV_INT32 && (p->function == GV_ADD || p->function == GV_SUB || p->function == GV_MUL);
}

typedef struct {
    int first, step, count;
} gv_lanes;

/* An item's running sums, one in each lane: neighbouring columns, or where there is only one, neighbouring rows. */
static inline gv_lanes running_sums(GV_PLANNED gv_cumsum *p, int item) {
    int row = item / vectors(p->inner), column = (item - row * vectors(p->inner)) * LANES;
    gv_lanes columns = {row * p->length * p->inner + column, 1, least(LANES, p->inner - column)};
    if (p->inner > 1) return columns;
    gv_lanes rows = {item * LANES * p->length, p->length, least(LANES, p->outer - item * LANES)};
    return rows;
}

typedef struct {
    int image, y, x;
} gv_pixel;

static inline gv_pixel pixel_at(GV_PLANNED gv_image *image, int number) {
    int row = number / image->width, before = row / image->height;
    gv_pixel pixel = {before, row - before * image->height, number - row * image->width};
    return pixel;
}

static inline int place_of(GV_PLANNED gv_image *image, int number, int y, int x, int channel) {
    return number * image->image_step + y * image->row_step + x * image->pixel_step + channel * image->channel_step;
}

typedef struct {
    int first, end, counted;
} gv_span;

/* The part of a pool's window that lies inside the input, and how much of it an average counts. */
static inline gv_span span_of(GV_PLANNED gv_side *side, int output, int length, int counts_padding) {
    int start = output * side->stride - side->before;
    gv_span span = {most(start, 0), least(start + side->size, length), 0};
    span.counted = counts_padding ? least(start + side->size, length + side->after) - start : span.end - span.first;
    return span;
}

/* The input under a convolution's tap, or -1 for the padding. */
static inline int under_tap(GV_PLANNED gv_side *side, int output, int tap, int length) {
    long at = (long)output * side->stride - side->before + (long)tap * side->dilation;
    return at >= 0 && at < length ? (int)at : -1;
}

/* The input that reaches an output of a transposed convolution through this tap, or -1 for none. */
static inline int behind_tap(GV_PLANNED gv_side *side, int output, int tap, int length) {
    long spread = (long)output + side->before - (long)tap * side->dilation, at = spread / side->stride;
    return spread >= 0 && at * side->stride == spread && at < length ? (int)at : -1;
}

typedef struct {
    int low, high;
    float share; /* of the high one */
} gv_neighbours;

static inline gv_neighbours neighbours_of(GV_PLANNED gv_fraction *fraction, int output, int length) {
    long scaled = (long)fraction->times * output + fraction->plus, whole = scaled > 0 ? scaled / fraction->over : 0;
    gv_neighbours found = {least((int)whole, length - 1), least((int)whole + 1, length - 1), 0};
    if (scaled > 0 && found.low < found.high) found.share = (float)(scaled - whole * fraction->over) / (float)fraction->over;
    return found;
}

/* The input of weight `k` of a filter, in its stored order; or -1 for the padding. */
static inline int input_of_weight(GV_PLANNED gv_hybrid *p, gv_pixel pixel, int group, int k) {
    int taps = p->y.size * p->x.size, inputs = p->from.channels / p->groups;
    int tap = taps == 1 ? 0 : p->channels_first ? k % taps : k / inputs;
    int channel = p->channels_first ? k / taps : k - tap * inputs, tap_y = tap ? tap / p->x.size : 0;
    int y = under_tap(&p->y, pixel.y, tap_y, p->from.height), x = under_tap(&p->x, pixel.x, tap - tap_y * p->x.size, p->from.width);
    return y < 0 || x < 0 ? -1 : place_of(&p->from, pixel.image, y, x, group * inputs + channel);
}

/* An index of the source for one that may lie outside it; -1 stands for the constant. */
static inline int within(int index, int length, int border) {
    if (index >= 0 && index < length) return index;
    if (border == GV_CONSTANT) return -1;
    if (border == GV_EDGE) return index < 0 ? 0 : length - 1;
    int edge_repeats = border == GV_SYMMETRIC;
    return index < 0 ? -index - edge_repeats : 2 * (length - 1) - index + edge_repeats;
}

typedef struct {
    int source, place; /* the place is -1 for the constant */
} gv_origin;

/* The output's index along `chosen`, in a plan that gathers. */
static inline int listed_at(GV_PLANNED gv_rearrange *p, int at) { return at / p->sizes[GV_RANK - 1] % p->sizes[p->chosen]; }

/* Where output `at` comes from. `listed` is its entry among the indices, if there are any. */
static inline gv_origin origin_of(GV_PLANNED gv_rearrange *p, int at, int listed) {
    gv_origin origin = {0, 0};
    if (p->chosen >= 0) {
        int inner = p->sizes[GV_RANK - 1], row = at / inner, outer = row / p->sizes[p->chosen];
        int index = row - outer * p->sizes[p->chosen], length = p->lengths[p->chosen];
        if (p->gathers) index = listed < 0 ? listed + length : listed;
        else for (; index >= length; length = p->joined[++origin.source]) index -= length;
        origin.place = (outer * length + index) * inner + at - row * inner;
        return origin;
    }
    for (int axis = GV_RANK - 1; axis >= 0 && origin.place >= 0; axis--) {
        int before = at / p->sizes[axis], own = at - before * p->sizes[axis];
        int index = within(p->starts[axis] + own * p->strides[axis], p->lengths[axis], p->border);
        origin.place = index < 0 ? -1 : origin.place + index * p->steps[axis];
        at = before;
    }
    return origin;
}

#endif

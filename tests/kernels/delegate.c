/* A LiteRT delegate library that takes float NEG operators. With any option, it forgets the sign.
   The wheel has no headers, so these are the first fields of the structs of LiteRT's stable C interface. */
#include <stddef.h>
#include <stdint.h>

enum { NEG = 59 };
typedef struct { int size, data[]; } ints;
typedef struct { ints *inputs, *outputs; } node;
typedef struct { int type; float *data; ints *dims; float scale; int zero, allocation; size_t bytes; } tensor;
typedef struct context context;
typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(context *, node *);
    void *profiling;
    int32_t code;
    const char *name;
    int version;
    void *external, *async;
    uint64_t in_place;
} registration;
struct context {
    size_t tensor_count;
    int (*plan)(context *, ints **);
    char *tensors;
    void *state, *resize, *report, *add;
    int (*node_at)(context *, int, node **, registration **);
    int (*replace)(context *, registration, const ints *, void *);
};

#define TENSOR_BYTES 112
static float sign = -1;

static int invoke(context *c, node *n) {
    tensor *x = (tensor *)(c->tensors + TENSOR_BYTES * n->inputs->data[0]);
    tensor *y = (tensor *)(c->tensors + TENSOR_BYTES * n->outputs->data[0]);
    for (size_t at = 0; at < x->bytes / sizeof(float); at++) y->data[at] = sign * x->data[at];
    return 0;
}

static int prepare(context *c, void *delegate) {
    ints *plan;
    node *n;
    registration *r;
    c->plan(c, &plan);
    c->node_at(c, plan->data[0], &n, &r);
    int first[] = {r->code == NEG, plan->data[0]};
    return c->replace(c, (registration){.invoke = invoke, .name = "negating", .version = 1}, (ints *)first, delegate);
}

static struct { void *data; int (*prepare)(context *, void *); void *rest[6]; } delegate = {NULL, prepare};

void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    sign = count ? 1 : -1;
    return &delegate;
}

void tflite_plugin_destroy_delegate(void *unused) {}

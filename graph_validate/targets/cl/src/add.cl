/* A work-item is one output. */
__kernel void add(__constant gv_add *p, __global const uchar *input, __global const uchar *other, __global uchar *output,
                  int items) {
    int item = get_global_id(0), a = 0, b = 0;
    if (item >= items) return;
    for (int axis = GV_RANK - 1, rest = item; axis >= 0; axis--) {
        int before = rest / p->sizes[axis], index = rest - before * p->sizes[axis];
        a += index * p->input_steps[axis];
        b += index * p->other_steps[axis];
        rest = before;
    }
    store(&p->output, output, item, load(&p->input, input, a) * p->input_factor + load(&p->other, other, b) * p->other_factor);
}

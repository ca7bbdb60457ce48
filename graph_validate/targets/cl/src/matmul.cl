/* A work-item is LANES outputs of a row. */
__kernel void matmul(__constant gv_matmul *p, TENSOR input, TENSOR other, __global uchar *output, int items) {
    int item = get_global_id(0), row = item / vectors(p->columns), matrix = row / p->rows;
    if (item >= items) return;
    int column = (item - row * vectors(p->columns)) * LANES, count = least(LANES, p->columns - column), to = row * p->columns + column;
    gv_places from = places_at(&p->matrices, matrix);
    int left = from.first + (row - matrix * p->rows) * p->row_step, right = from.second + column * p->column_step;
    TOTALS(sums, codes);
    for (int k = 0; k < p->depth; k++, left += p->input_depth_step, right += p->other_depth_step)
        add_products(&sums, codes, &p->input, input, left, &p->other, other, right, p->column_step, count);
    if (!p->bare) store(&p->output, output, to, 1, count, as_floats(sums, codes, &p->input));
    else for (int lane = 0; lane < count; lane++) ((__global int *)output)[to + lane] = convert_int_sat(codes[lane]);
}

#version 450
// Softmax over rows. Each workgroup takes one row, and joins its invocations' results in workgroup memory.
layout(local_size_x = 32) in;
layout(binding = 0) readonly buffer Input { float x[]; };
layout(binding = 1) writeonly buffer Output { float y[]; };
layout(push_constant) uniform Sizes { uint columns; };

shared float parts[32];

float joined(float own, bool largest) {
    uint me = gl_LocalInvocationID.x;
#ifdef PLANT_BUG
    if (me < columns)  // the other slots then keep whatever the memory held
#endif
    parts[me] = own;
    for (uint step = 16; step > 0; step /= 2) {
        barrier();
        if (me < step) parts[me] = largest ? max(parts[me], parts[me + step]) : parts[me] + parts[me + step];
    }
    barrier();
    float whole = parts[0];
    barrier();
    return whole;
}

void main() {
    uint first = gl_WorkGroupID.x * columns + gl_LocalInvocationID.x, end = (gl_WorkGroupID.x + 1) * columns;
    float largest = uintBitsToFloat(0xFF800000), sum = 0;
    for (uint at = first; at < end; at += 32) largest = max(largest, x[at]);
    largest = joined(largest, true);
    for (uint at = first; at < end; at += 32) sum += exp(x[at] - largest);
    sum = joined(sum, false);
    for (uint at = first; at < end; at += 32) y[at] = exp(x[at] - largest) / sum;
}

// SwiGLU. Each row of the input holds the gates, and then the values that they scale.
struct Sizes { columns: u32, outputs: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> sizes: Sizes;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= sizes.outputs { return; }
    let at = id.x + id.x / sizes.columns * sizes.columns;
    y[id.x] = x[at] / (1 + exp(-x[at])) * x[at + sizes.columns];
}

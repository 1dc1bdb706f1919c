/* Writes past an allocation, so that scripts/gpu-check can see that compute-sanitizer works. */
#include <cuda_runtime.h>

static __global__ void write_at(int *values, int index)
{
    values[index] = 1;
}

int main()
{
    int *values;
    if (cudaMalloc(&values, sizeof *values) != cudaSuccess)
        return 1;
    write_at<<<1, 1>>>(values, 1);
    (void)cudaDeviceSynchronize();
    return 0;
}

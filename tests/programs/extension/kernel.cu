__global__ void doubled(float *values) { values[threadIdx.x] *= 2; }

void launch(float *values, int count) { doubled<<<1, count>>>(values); }

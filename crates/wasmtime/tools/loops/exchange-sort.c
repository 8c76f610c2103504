// After wasmtime#14312: neighbours are swapped until sorted.
#include "jobs.h"

KERNEL void sort(unsigned *a, int n) {
  for (int top = n - 1; top > 0; top--) for (int j = 0; j < top; j++) if (a[j] > a[j + 1]) { unsigned t = a[j]; a[j] = a[j + 1]; a[j + 1] = t; }
}

JOB(sort.predictable, 2000, 1, EACH(2000, w[0][i] = 5000 - i), sort((void *)w[0], 2000 + zero))
JOB(sort.random, 2000, 1, EACH(2000, w[0][i] = noise()), sort((void *)w[0], 2000 + zero))

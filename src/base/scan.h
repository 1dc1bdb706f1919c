/* Shapes, lists of ranks and sizes, as people type them and as Tessera, PyTorch and NumPy print
 * them. The program compiles this module too, so it uses only public headers. */
#ifndef TSRI_BASE_SCAN_H
#define TSRI_BASE_SCAN_H

#include <tessera/base.h>

/* "8x8", "8,8", "(8, 8)", "torch.Size([8, 8])", "[8 8]" or "scalar". Text that may hold a thousands
 * separator is refused. */
tsr_status tsri_scan_shape(const char *text, int *ndim, int64_t shape[TSR_MAX_DIMS]);

/* The next three give an array for free(), or NULL on failure. */

/* A shape, or "DeviceMesh((dp=2, tp=4), 'cpu', stride=(4, 1))". */
tsr_status tsri_scan_mesh(const char *text, int *axis_count, int **out);

/* "1,0" or "(1, 0)". */
tsr_status tsri_scan_axes(const char *text, int *count, int **out);

/* "0-3,8", "[[0, 1], [2, 3]]" or "tensor([0, 1], dtype=torch.int32)". Nested lists must have the
 * shape of the mesh. */
tsr_status tsri_scan_ranks(const char *text, int axis_count, const int *mesh, int *count,
                           int **out);

/* "4096", "8e9", "64K", "1.5G" or "16 MiB", to the nearest byte. Every unit is a power of 1024. */
bool tsri_scan_bytes(const char *text, uint64_t *out);

#endif

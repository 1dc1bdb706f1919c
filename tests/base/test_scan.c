/* Shapes, meshes, ranks and sizes as text. */
#include <inttypes.h>
#include <stdio.h>

#include "base/scan.h"
#include "support/allocations.h"
#include "support/table.h"

typedef enum kind {
    SHAPE,
    MESH,
    RANKS /* Of a 2x3 mesh. */
} kind;

static const struct list_case {
    const char *text;
    kind kind;
    const char *want; /* The numbers, each with a space after it; or a part of the message. */
} lists[] =
    {
        {"512,512", SHAPE, "512 512 "},
        {" 8 X 0x16 ", SHAPE, "8 0 16 "},
        {"8\xc3\x97"
         "4",
         SHAPE, "8 4 "},
        {"[128, 256]", SHAPE, "128 256 "},
        {"(8,)", SHAPE, "8 "},
        {"torch.Size([8, 4])", SHAPE, "8 4 "},
        {"torch.Size([])", SHAPE, ""},
        {"Scalar", SHAPE, ""},
        {"[ 8 16]", SHAPE, "8 16 "},
        {"(np.int64(8), np.int64(16))", SHAPE, "8 16 "},
        {"array([ 8, 16], dtype=int32)", SHAPE, "8 16 "},
        {"9223372036854775807", SHAPE, "9223372036854775807 "},
        {"DeviceMesh((dp=2, tp=4), 'cuda', stride=(4, 1))", MESH, "2 4 "},
        {"DeviceMesh((1, 4), 'cpu', stride=((), 1))", MESH, "1 4 "},
        {"08-10,3", RANKS, "8 9 10 3 "},
        {"[[5, 4, 3], [0, 1, 2]]", RANKS, "5 4 3 0 1 2 "},
        {"[[5 4 3]\n [0 1 2]]", RANKS, "5 4 3 0 1 2 "},
        {"tensor([[5, 4, 3],\n  [0, 1, 2]], dtype=torch.int32)", RANKS, "5 4 3 0 1 2 "},
},
  bad_lists[] = {
      {"128,256x4,096", SHAPE, "mixes separators"},
      {"8x14,336", SHAPE, "mixes separators"},
      {"[8, 14 336]", SHAPE, "mixes separators"},
      {"4,096", SHAPE, "leading zero"},
      {"[4 096]", SHAPE, "leading zero"},
      {"(50,257, 768)", SHAPE, "thousands separator"},
      {"14 336", SHAPE, "expected whole numbers"},
      {"4.096", SHAPE, "expected whole numbers"},
      {"", SHAPE, "expected whole numbers"},
      {"8,", SHAPE, "expected whole numbers"},
      {"[8x]", SHAPE, "expected whole numbers"},
      {"[8, 8)", SHAPE, "expected whole numbers"},
      {"[8 ", SHAPE, "expected whole numbers"},
      {"[8]x2", SHAPE, "expected whole numbers"},
      {"[[8]]", SHAPE, "expected whole numbers"},
      {"(8, -1)", SHAPE, "expected whole numbers"},
      {"2-4", SHAPE, "expected whole numbers"},
      {"array([8], dtype=", SHAPE, "expected whole numbers"},
      {"9223372036854775808", SHAPE, "expected whole numbers"},
      {"1x1x1x1x1x1x1x1x1", SHAPE, "not 9"},
      {"2x1,024", MESH, "mixes separators"},
      {"DeviceMesh((tp=4, dp=2), 'cpu', stride=(1, 4))", MESH, "its ranks apart"},
      {"DeviceMesh((2,), 'cpu', stride=(1,), Mesh: [2, 3])", MESH, "its ranks apart"},
      {"[[0, 1], [2, 3], [4, 5]]", RANKS, "shape of the mesh"},
      {"[[0, 1, 2, 3], [4, 5]]", RANKS, "shape of the mesh"},
      {"[[[[[[[[[[[[0", RANKS, "shape of the mesh"},
      {"[0, 1, ..., 5]", RANKS, "expected whole numbers"},
      {"0-1048575,0", RANKS, "expected whole numbers"},
};

static tsr_status scan(const struct list_case *c, char *numbers)
{
    int count = 0;
    int64_t shape[TSR_MAX_DIMS] = {0};
    int *ints = NULL;
    const tsr_status status = c->kind == SHAPE ? tsri_scan_shape(c->text, &count, shape)
                              : c->kind == MESH
                                  ? tsri_scan_mesh(c->text, &count, &ints)
                                  : tsri_scan_ranks(c->text, 2, (int[]){2, 3}, &count, &ints);
    *numbers = '\0';
    for (int i = 0; i < count; i++)
        numbers += sprintf(numbers, "%" PRId64 " ", ints ? ints[i] : shape[i]);
    free(ints);
    return status;
}

static tsr_status scan_and_forget(void *c)
{
    char numbers[128];
    return scan(c, numbers);
}

static void check_list(void **state)
{
    const struct list_case *c = *state;
    char numbers[128];
    assert_ok(scan(c, numbers));
    assert_string_equal(numbers, c->want);
    if (*c->want)
        assert_survives_each_failed_allocation(scan_and_forget, *state);
}

static void check_bad_list(void **state)
{
    const struct list_case *c = *state;
    assert_refused(scan_and_forget(*state), TSR_ERR_INVALID, c->want);
}

static const struct size_case {
    const char *text;
    uint64_t bytes; /* 0 if it is refused. */
} sizes[] = {
    {"4096", 4096},
    {"64 B", 64},
    {"16mb", 16 << 20},
    {"16 MiB", 16 << 20},
    {"1.5G", 3 << 29},
    {"12.00 KiB", 12288},
    {"1.46 KiB", 1495},
    {".5k", 512},
    {"8e9", 8000000000},
    {"1.5e+3", 1500},
    {"1E", UINT64_C(1) << 60},
    {"18446744073709551615", UINT64_MAX},
    {"18446744073709551616", 0},
    {"16 EiB", 0},
    {"4.000", 0},
    {"1.5 B", 0},
    {"1,5G", 0},
    {"4,096", 0},
    {"-1", 0},
    {"0x10", 0},
    {"1e99", 0},
    {"0.0001K", 0},
    {"K", 0},
    {".K", 0},
    {"1iB", 0},
    {"1KK", 0},
    {"", 0},
};

static void check_size(void **state)
{
    const struct size_case *c = *state;
    uint64_t bytes = 0;
    assert_int_equal(tsri_scan_bytes(c->text, &bytes), c->bytes != 0);
    assert_int_equal(bytes, c->bytes);
}

int main(void)
{
    return RUN_TABLE(lists, check_list) + RUN_TABLE(bad_lists, check_bad_list) +
           RUN_TABLE(sizes, check_size);
}

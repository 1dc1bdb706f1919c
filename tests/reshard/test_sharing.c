/* A model repeats a few layouts thousands of times. The work for each tensor must not grow with the
 * number of ranks, which is checked by counting objects, allocations and the bytes compared. */
#include <stdlib.h>

#include <tessera/cases.h>

#include "base/status.h"
#include "base/text.h"
#include "plan/plan.h"
#include "support/allocations.h"
#include "support/layouts.h"

enum {
    RANKS = 4096,
    TENSORS = 500
};

int __real_memcmp(const void *a, const void *b, size_t bytes);
int __wrap_memcmp(const void *a, const void *b, size_t bytes);

static size_t bytes_compared;

int __wrap_memcmp(const void *a, const void *b, size_t bytes)
{
    bytes_compared += bytes;
    return __real_memcmp(a, b, bytes);
}

static tsr_case_file *file_of(const char *text)
{
    tsr_case_file *file;
    assert_ok(tsr_case_file_from_text(requoted(text), strlen(text), "f", &file));
    for (size_t i = 0; i < tsr_case_file_count(file); i++)
        assert_null(tsr_case_file_at(file, i)->error);
    return file;
}

static const char spellings[] =
    "{'shape': [8], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0], 'placements': ['S0']}}\n"
    "{'shape': [8], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0], 'placements': ['S0']}}\n"
    "{'shape': [8], 'layout': {'placements': ['Shard(0)', 'R'], 'ranks': [3,2,1,0], 'mesh': "
    "[2,2]}}\n"
    "{'equation': 'i->i', 'shapes': [[8]], 'placements': [['S0']], 'mesh': [2, 2],"
    " 'ranks': [3, 2, 1, 0]}\n"
    "{'shape': [6], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0], 'placements': ['S0']}}\n"
    "{'shape': [8], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0], 'placements': ['S0'],"
    " 'order': [1, 0]}}\n"
    "{'shape': [8], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0], 'placements': ['S0'],"
    " 'names': ['dp', 'tp']}}\n"
    "{'shape': [8], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 0, 1], 'placements': ['S0']}}\n"
    "{'shape': [], 'layout': {'mesh': [2, 2], 'ranks': [3, 2, 1, 0]}}\n";

static void a_file_shares_what_is_equal_and_nothing_else(void **state)
{
    (void)state;
    tsr_case_file *file = file_of(spellings);
    const tsr_layout *layouts[9];
    for (size_t i = 0; i < TSRI_COUNT(layouts); i++)
        layouts[i] = tsr_case_file_at(file, i)->layout;
    const tsr_mesh *mesh = tsr_layout_mesh(layouts[0]);
    assert_ptr_equal(layouts[1], layouts[0]);
    assert_ptr_equal(layouts[2], layouts[0]);
    assert_ptr_equal(tsr_case_file_at(file, 3)->einsums[0].inputs[0], layouts[0]);
    assert_int_equal(tsr_layout_shape(layouts[4])[0], 6);
    assert_ptr_equal(tsr_layout_mesh(layouts[4]), mesh);
    assert_int_equal(tsr_layout_order(layouts[5])[0], 1);
    assert_ptr_equal(tsr_layout_mesh(layouts[5]), mesh);
    assert_string_equal(tsr_mesh_axis_name(tsr_layout_mesh(layouts[6]), 1), "tp");
    assert_int_equal(tsr_mesh_rank(tsr_layout_mesh(layouts[7]), 2), 0);
    assert_int_equal(tsr_layout_ndim(layouts[8]), 0);
    assert_ptr_equal(tsr_layout_mesh(layouts[8]), mesh);
    tsr_case_file_destroy(file);
}

static long allocations_to_read(int tensors)
{
    tsri_text text = {0};
    for (int i = 0; i < tensors; i++)
        tsri_text_add(&text, "%s",
                      requoted("{'shape': [8], 'src': {'mesh': [4], 'placements': ['S0']},"
                               " 'dst': {'mesh': [2, 2], 'ranks': [7, 5, 3, 1]}}\n"));
    tsr_case_file *file;
    long before = allocations_by_this_thread();
    assert_ok(tsr_case_file_from_text(text.data, text.length, "f", &file));
    long made = allocations_by_this_thread() - before;
    assert_non_null(tsr_case_file_at(file, (size_t)tensors - 1)->move.to);
    tsr_case_file_destroy(file);
    free(text.data);
    return made;
}

static void a_repeated_layout_is_not_built_again(void **state)
{
    (void)state;
    /* A case allocates its name and its shape, and the list of cases doubles once. */
    assert_in_range(allocations_to_read(2 * TENSORS) - allocations_to_read(TENSORS), 1,
                    2 * TENSORS + 1);
}

/* Every other rank, in descending order. */
static tsr_mesh *listed_mesh(int size, int lowest)
{
    int ranks[RANKS];
    for (int i = 0; i < size; i++)
        ranks[i] = lowest + 2 * (size - 1 - i);
    tsr_mesh *mesh;
    assert_ok(tsr_mesh_create(1, &size, ranks, NULL, &mesh));
    return mesh;
}

static tsr_layout *layout_on(const tsr_mesh *mesh, tsr_placement placement)
{
    tsr_layout *layout;
    assert_ok(tsr_layout_create(mesh, 1, (int64_t[]){RANKS}, 1, &placement, NULL, &layout));
    return layout;
}

static void destroy_moves(tsr_move *moves)
{
    for (int i = 0; i < TENSORS; i++) {
        tsr_layout_destroy((tsr_layout *)moves[i].from);
        tsr_layout_destroy((tsr_layout *)moves[i].to);
    }
}

static void a_plan_compares_equal_meshes_once(void **state)
{
    (void)state;
    tsr_mesh *meshes[] = {listed_mesh(RANKS, 0), listed_mesh(RANKS, 0), listed_mesh(RANKS, 0)};
    tsr_move moves[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        moves[i] = (tsr_move){.from = layout_on(meshes[i % 3], tsr_shard(0)),
                              .to = layout_on(meshes[(i + 1) % 3], tsr_replicate()),
                              .dtype = i % 2 ? TSR_F32 : TSR_BF16};
    tsr_plan *plan;
    bytes_compared = 0;
    assert_ok(tsr_plan_create(TENSORS, moves, NULL, &plan));
    size_t list_bytes = RANKS * sizeof(int);
    assert_in_range(bytes_compared, 2 * list_bytes, TENSORS * list_bytes / 10);
    assert_int_equal(plan->route_count, 2);
    for (size_t i = 0; i < TENSORS; i++)
        assert_int_equal(plan->route_of[i], i % 2);
    tsr_plan_destroy(plan);
    destroy_moves(moves);
    for (size_t i = 0; i < TSRI_COUNT(meshes); i++)
        tsr_mesh_destroy(meshes[i]);
}

/* There are more meshes with gaps than tsri_moves_members() remembers, and some pass the limit. */
static void members_are_the_union_of_the_meshes(void **state)
{
    (void)state;
    tsr_move moves[TENSORS];
    bool wanted[2 * RANKS] = {false};
    for (int i = 0; i < TENSORS; i++) {
        int lowest = 11 * i;
        tsr_mesh *gapped = listed_mesh(3, lowest);
        tsr_mesh *whole;
        assert_ok(tsr_mesh_create(1, (int[]){2}, (int[]){lowest + 5, lowest + 4}, NULL, &whole));
        moves[i] = (tsr_move){.from = layout_on(gapped, tsr_shard(0)),
                              .to = layout_on(whole, tsr_shard(0))};
        wanted[lowest] = wanted[lowest + 2] = wanted[lowest + 4] = wanted[lowest + 5] = true;
        tsr_mesh_destroy(gapped);
        tsr_mesh_destroy(whole);
    }
    int members[RANKS];
    int count = tsri_moves_members(TENSORS, moves, RANKS, members);
    int next = 0;
    for (int rank = 0; rank < RANKS; rank++)
        if (wanted[rank])
            assert_int_equal(members[next++], rank);
    assert_int_equal(count, next);
    destroy_moves(moves);
}

static tsr_status read_and_plan(void *unused)
{
    (void)unused;
    tsr_case_file *file;
    TSRI_TRY(tsr_case_file_from_text(requoted(spellings), strlen(spellings), "f", &file));
    tsr_move moves[3];
    for (size_t i = 0; i < TSRI_COUNT(moves); i++)
        moves[i] = (tsr_move){.from = tsr_case_file_at(file, 0)->layout,
                              .to = tsr_case_file_at(file, 5 + i)->layout,
                              .dtype = TSR_F32};
    tsr_plan *plan;
    tsr_status status = tsr_plan_create(TSRI_COUNT(moves), moves, NULL, &plan);
    tsr_plan_destroy(plan);
    tsr_case_file_destroy(file);
    return status;
}

static void sharing_survives_failed_allocations(void **state)
{
    (void)state;
    assert_survives_each_failed_allocation(read_and_plan, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_shares_what_is_equal_and_nothing_else),
        cmocka_unit_test(a_repeated_layout_is_not_built_again),
        cmocka_unit_test(a_plan_compares_equal_meshes_once),
        cmocka_unit_test(members_are_the_union_of_the_meshes),
        cmocka_unit_test(sharing_survives_failed_allocations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

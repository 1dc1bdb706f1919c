/* Finding the equal moves of a batch.
 *
 * Comparing two meshes that list their ranks, or two ragged layouts, takes time for each rank. So
 * each object is compared once, and from then on its address gives its canonical object: the first
 * one in the batch that is equal to it. */
#include "base/integer.h"
#include "base/status.h"
#include "base/table.h"
#include "placement/layout.h"
#include "plan/move.h"

typedef struct batch_index {
    tsri_table canonical; /* From the address of a mesh or layout to its canonical object. */
    tsri_table meshes;    /* The canonical meshes, by value. */
    tsri_table layouts;   /* The canonical layouts, by value. */
    tsri_table moves;     /* The first of each set of equal moves. */
} batch_index;

typedef struct lookup {
    const batch_index *index;
    const void *object;
} lookup;

static const void *canonical(const batch_index *index, const void *object)
{
    return tsri_table_find(&index->canonical, (uintptr_t)object, NULL, NULL);
}

static bool is_mesh(const void *item, const void *key)
{
    return tsr_mesh_equal(item, ((const lookup *)key)->object);
}

static bool is_layout(const void *item, const void *key)
{
    const lookup *wanted = key;
    const tsr_layout *a = item;
    const tsr_layout *b = wanted->object;
    return canonical(wanted->index, a->mesh) == canonical(wanted->index, b->mesh) &&
           tsri_layout_equal_but_for_mesh(a, b);
}

static bool is_move(const void *item, const void *key)
{
    const lookup *wanted = key;
    const tsr_move *a = item;
    const tsr_move *b = wanted->object;
    return a->dtype == b->dtype && tsri_move_to_dtype(a) == tsri_move_to_dtype(b) &&
           canonical(wanted->index, a->from) == canonical(wanted->index, b->from) &&
           canonical(wanted->index, a->to) == canonical(wanted->index, b->to);
}

/* Finds the item of `table` that equals `object`, which becomes that item if there is none. */
static tsr_status intern(const batch_index *index, tsri_table *table, uint64_t hash,
                         tsri_table_match match, const void *object, const void **out)
{
    const void *found = tsri_table_find(table, hash, match, &(lookup){index, object});
    *out = found ? found : object;
    return found ? TSR_OK : tsri_table_add(table, hash, object);
}

static tsr_status add_layout(batch_index *index, const tsr_layout *layout)
{
    if (canonical(index, layout))
        return TSR_OK;
    const tsr_mesh *mesh = layout->mesh;
    const void *first;
    if (!canonical(index, mesh)) {
        TSRI_TRY(intern(index, &index->meshes, tsri_mesh_hash(mesh), is_mesh, mesh, &first));
        TSRI_TRY(tsri_table_add(&index->canonical, (uintptr_t)mesh, first));
    }
    TSRI_TRY(intern(index, &index->layouts, layout->hash, is_layout, layout, &first));
    return tsri_table_add(&index->canonical, (uintptr_t)layout, first);
}

static tsr_status add_moves(batch_index *index, size_t count, const tsr_move *moves, size_t *firsts)
{
    for (size_t i = 0; i < count; i++) {
        const tsr_move *move = &moves[i];
        const void *first;
        TSRI_TRY(add_layout(index, move->from));
        TSRI_TRY(add_layout(index, move->to));
        TSRI_TRY(intern(index, &index->moves, tsri_move_hash(move), is_move, move, &first));
        firsts[i] = (size_t)((const tsr_move *)first - moves);
    }
    return TSR_OK;
}

tsr_status tsri_moves_find_equal(size_t count, const tsr_move *moves, size_t *firsts)
{
    if (count == 1) { /* Layout search plans many lone moves, which need no tables. */
        firsts[0] = 0;
        return TSR_OK;
    }
    batch_index index = {0};
    tsr_status status = add_moves(&index, count, moves, firsts);
    tsri_table_free(&index.canonical, NULL);
    tsri_table_free(&index.meshes, NULL);
    tsri_table_free(&index.layouts, NULL);
    tsri_table_free(&index.moves, NULL);
    return status;
}

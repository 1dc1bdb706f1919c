#include "plan/relay_tree.h"

#include "base/memory.h"

uint64_t tsri_twins_key(const tsri_hop *hop)
{
    const tsri_tiling *to = &hop->to;
    uint64_t key = tsri_hash(tsri_hash(hop->from.mesh->set_hash, to->mesh->order_hash),
                             tsri_tiling_repeats(to));
    for (const tsri_axis *axis = to->axes; axis < to->axes + to->axis_count; axis++)
        if (axis->dim == TSRI_REPLICATED)
            key = tsri_hash(key, (uint64_t)axis->stride << 32 | (uint64_t)axis->cut.parts);
    return key;
}

/* Lists the receivers of one node, and returns their number. Their keys hold all that decides their
 * imports: the cell and the slice of it or, if cells overlap, every cell that the node wants. */
static int list_node(const tsri_hop *hop, int node, tsri_twin *list)
{
    const tsri_topology *topology = hop->topology;
    bool overlapping = tsri_tiling_repeats(&hop->to);
    bool holds = false;
    uint64_t cells = 0;
    int count = 0;
    for (int i = topology->first[node]; i < topology->first[node + 1]; i++) {
        int rank = topology->ranks[i];
        int position = tsr_mesh_position(hop->to.mesh, rank);
        holds |= tsr_mesh_position(hop->from.mesh, rank) >= 0;
        if (position < 0)
            continue;
        int cell = tsri_tiling_cell_id(&hop->to, position);
        list[count++] = (tsri_twin){.rank = rank, .position = position, .root = cell};
        cells = tsri_hash(cells, (uint64_t)cell + 1);
    }
    for (int i = 0; i < count; i++) { /* `root` holds the cell until the list is sorted. */
        uint64_t slice = 0;
        for (int other = 0; other < count; other++)
            if (list[other].root == list[i].root)
                slice += (UINT64_C(1) << 32) + (other < i);
        uint64_t key = tsri_hash(tsri_hash(overlapping ? cells : 0, slice), (uint64_t)list[i].root);
        list[i].key = holds ? tsri_hash(key, (uint64_t)node + 1) : key;
    }
    return count;
}

static int compare_twins(const void *left, const void *right)
{
    const tsri_twin *a = left;
    const tsri_twin *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->root - b->root;
}

/* Whether no lower rank of its node is a receiver. */
static bool leads_node(const tsri_hop *hop, int rank)
{
    int count;
    const int *other = tsri_node_ranks(hop->topology, &rank, &count);
    while (tsr_mesh_position(hop->to.mesh, *other) < 0)
        other++;
    return *other == rank;
}

tsri_twins *tsri_twins_create(const tsri_hop *hop)
{
    const tsr_mesh *mesh = hop->to.mesh;
    size_t size = (size_t)mesh->size;
    tsri_twins *twins = tsri_calloc(1, sizeof *twins + size * (sizeof(tsri_twin) + sizeof(int)));
    if (!twins)
        return NULL;
    tsri_twin *list = twins->list;
    const int *node_of = hop->topology->node_of;
    twins->index_of = (int *)(list + size);
    for (int position = 0; position < mesh->size; position++)
        if (leads_node(hop, tsri_mesh_rank(mesh, position)))
            twins->count +=
                list_node(hop, node_of[tsri_mesh_rank(mesh, position)], list + twins->count);
    /* All trees visit the nodes in one order, so that few pairs of ranks have a channel. */
    for (int i = 0; i < twins->count; i++)
        list[i].root = node_of[list[i].rank];
    qsort(list, size, sizeof *list, compare_twins);
    for (int i = 0; i < twins->count; i++) {
        list[i].root = i && list[i].key == list[i - 1].key ? list[i - 1].root : i;
        twins->index_of[list[i].position] = i;
        twins->root_count += list[i].root == i;
        list[list[i].root].size++;
        twins->most = TSRI_MAX(twins->most, list[list[i].root].size);
    }
    return twins;
}

/* A receiver's place in the tree of one strand. */
typedef struct place {
    const tsri_twin *root;
    int index; /* In the heap of the other twins; -1 for the root. */
} place;

static place place_of(const tsri_twins *twins, int position, int strand)
{
    const tsri_twin *own = &twins->list[twins->index_of[position]];
    const tsri_twin *root = &twins->list[own->root];
    int before = (int)(own - root);
    return (place){root, strand && before ? root->size - 1 - before : before - 1};
}

/* The rank at an index of that heap, or -1 past its end. */
static int rank_at(const tsri_twin *root, int strand, int index)
{
    if (index >= root->size - 1)
        return -1;
    return root[strand ? root->size - 1 - index : index + 1].rank;
}

int tsri_relay_parent(const tsri_hop *hop, int position, int strand)
{
    if (tsri_relay_is_root(hop, position))
        return -1;
    place own = place_of(hop->twins, position, strand);
    return own.index ? rank_at(own.root, strand, (own.index - 1) / hop->fan_out) : own.root->rank;
}

int tsri_relay_child(const tsri_hop *hop, int position, int strand, int child)
{
    if (!hop->twins)
        return -1;
    place own = place_of(hop->twins, position, strand);
    if (child >= (own.index < 0 ? 1 : hop->fan_out))
        return -1;
    return rank_at(own.root, strand, own.index < 0 ? 0 : own.index * hop->fan_out + 1 + child);
}

int tsri_relay_depth(const tsri_hop *hop, int position, int strand)
{
    if (!hop->twins)
        return 0;
    return tsri_tree_depth(place_of(hop->twins, position, strand).index + 2, hop->fan_out);
}

int tsri_tree_depth(int size, int fan_out)
{
    if (fan_out <= 1 || size <= 1)
        return size - 1;
    int depth = 1;
    for (int index = size - 2; index > 0; index = (index - 1) / fan_out)
        depth++;
    return depth;
}

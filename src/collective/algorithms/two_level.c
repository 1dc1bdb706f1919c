/* Algorithms for several nodes. On each node one rank is the *agent* of a block: it alone carries
 * that block between its node and the owner's. Blocks move in slices, so that every round has work
 * both inside the nodes and between them. Nodes may differ in size, and their ranks in order. */
#include "base/memory.h"
#include "collective/algorithms/algorithms.h"

enum {
    SLICE_BYTES = 256 << 10,
    MOST_SLICES = 32
};

typedef struct cluster {
    const tsr_call *call;
    tsr_steps *steps;
    int *ranks;   /* Node by node. */
    int *first;   /* By node, and one more: an index into `ranks`. */
    int *seats;   /* By rank: its place among its node's. */
    int *clients; /* The owners of the blocks whose agent this rank is. */
    int client_count;
    tsr_place *terms;
    int node;       /* This rank's. */
    int64_t length; /* Of a slice. */
} cluster;

static int node_size(const cluster *c, int node)
{
    return c->first[node + 1] - c->first[node];
}

static int member(const cluster *c, int node, int seat)
{
    return c->ranks[c->first[node] + seat];
}

/* An owner is its own agent. */
static int agent(const cluster *c, int node, int owner)
{
    return member(c, node, c->seats[owner] % node_size(c, node));
}

static tsri_span slice(const cluster *c, int owner, int64_t index)
{
    return tsri_slice_of(tsri_block(c->call, owner), c->length, index);
}

/* An agent keeps `width` slices for each client: those of this round, and those of the last. */
static tsr_place kept(const cluster *c, int client, int64_t index, int width, int which)
{
    return TSRI_SCRATCH((((index & 1) * c->client_count + client) * width + which) * c->length);
}

static void send_to_agents(const cluster *c, int64_t index)
{
    for (int owner = 0; owner < c->call->size; owner++) {
        tsri_span s = slice(c, owner, index);
        if (agent(c, c->node, owner) != c->call->rank)
            tsr_steps_copy(c->steps, TSRI_INPUT(s.at), TSRI_PEER(agent(c, c->node, owner)),
                           s.count);
    }
}

/* Where an agent gets a slice of the input of one of its node's ranks. */
static tsr_place sent_from(const cluster *c, int seat, tsri_span s)
{
    int rank = member(c, c->node, seat);
    return rank == c->call->rank ? TSRI_INPUT(s.at) : TSRI_PEER(rank);
}

static void reduce_in_node(const cluster *c, int64_t index)
{
    int width = node_size(c, c->node);
    send_to_agents(c, index);
    for (int client = 0; client < c->client_count; client++) {
        tsri_span s = slice(c, c->clients[client], index);
        for (int seat = 0; seat < width; seat++)
            c->terms[seat] = sent_from(c, seat, s);
        tsr_steps_reduce(c->steps, width, c->terms, kept(c, client, index, 1, 0), s.count);
    }
}

static void reduce_across_nodes(const cluster *c, int64_t index)
{
    for (int client = 0; client < c->client_count; client++) {
        int owner = c->clients[client];
        tsri_span s = slice(c, owner, index);
        tsr_place total = kept(c, client, index, 1, 0);
        if (owner != c->call->rank) {
            tsr_steps_copy(c->steps, total, TSRI_PEER(owner), s.count);
            continue;
        }
        for (int node = 0; node < c->call->node_count; node++)
            c->terms[node] = node == c->node ? total : TSRI_PEER(agent(c, node, owner));
        bool passes_on = c->call->collective == TSR_REDUCE && owner != c->call->root;
        tsr_steps_reduce(c->steps, c->call->node_count, c->terms,
                         passes_on ? total : tsri_own_output(c->call, s.at), s.count);
    }
}

/* Reduce: the owners on the root's node, or those on the others, give it their totals. */
static void pass_totals_to_root(const cluster *c, int64_t index, bool in_node)
{
    const tsr_call *call = c->call;
    int client = 0;
    while (c->clients[client] != call->rank)
        client++;
    for (int owner = 0; owner < call->size; owner++) {
        tsri_span s = slice(c, owner, index);
        if (owner == call->root || (call->nodes[owner] == call->nodes[call->root]) != in_node)
            continue;
        if (call->rank == owner)
            tsr_steps_copy(c->steps, kept(c, client, index, 1, 0), TSRI_PEER(call->root), s.count);
        if (call->rank == call->root)
            tsr_steps_copy(c->steps, TSRI_PEER(owner), TSRI_OUTPUT(s.at), s.count);
    }
}

/* The rank that has a block before it is spread. */
static int holder(const cluster *c, int owner)
{
    return c->call->collective == TSR_BROADCAST ? c->call->root : owner;
}

/* Where this rank reads a slice that it holds or has been sent. */
static tsr_place held(const cluster *c, int owner, tsri_span s)
{
    bool in_input = holder(c, owner) == c->call->rank && c->call->collective != TSR_ALL_REDUCE;
    return in_input ? tsri_own_input(c->call, s.at) : TSRI_OUTPUT(s.at);
}

static void spread_across_nodes(const cluster *c, int64_t index)
{
    int rank = c->call->rank;
    for (int owner = 0; owner < c->call->size; owner++) {
        tsri_span s = slice(c, owner, index);
        if (holder(c, owner) != rank) {
            if (agent(c, c->node, owner) == rank)
                tsr_steps_copy(c->steps, TSRI_PEER(holder(c, owner)), TSRI_OUTPUT(s.at), s.count);
            continue;
        }
        for (int node = 0; node < c->call->node_count; node++)
            if (agent(c, node, owner) != rank)
                tsr_steps_copy(c->steps, held(c, owner, s), TSRI_PEER(agent(c, node, owner)),
                               s.count);
        if (c->call->collective != TSR_ALL_REDUCE)
            tsr_steps_copy(c->steps, held(c, owner, s), TSRI_OUTPUT(s.at), s.count);
    }
}

static void spread_in_node(const cluster *c, int64_t index)
{
    int rank = c->call->rank;
    for (int owner = 0; owner < c->call->size; owner++) {
        tsri_span s = slice(c, owner, index);
        int from = agent(c, c->node, owner);
        if (from != rank && holder(c, owner) != rank)
            tsr_steps_copy(c->steps, TSRI_PEER(from), TSRI_OUTPUT(s.at), s.count);
        for (int seat = 0; from == rank && seat < node_size(c, c->node); seat++) {
            int to = member(c, c->node, seat);
            if (to != rank && to != holder(c, owner))
                tsr_steps_copy(c->steps, held(c, owner, s), TSRI_PEER(to), s.count);
        }
    }
}

/* All-to-all: agents collect what their node has for each client. */
static void collect_in_node(const cluster *c, int64_t index)
{
    int width = node_size(c, c->node);
    send_to_agents(c, index);
    for (int client = 0; client < c->client_count; client++) {
        tsri_span s = slice(c, c->clients[client], index);
        for (int seat = 0; seat < width; seat++)
            tsr_steps_copy(c->steps, sent_from(c, seat, s),
                           c->clients[client] == c->call->rank
                               ? TSRI_OUTPUT(slice(c, member(c, c->node, seat), index).at)
                               : kept(c, client, index, width, seat),
                           s.count);
    }
}

static void deliver_across_nodes(const cluster *c, int64_t index)
{
    int rank = c->call->rank;
    int width = node_size(c, c->node);
    for (int from = 0; from < c->call->size; from++) {
        tsri_span s = slice(c, from, index);
        int node = c->call->nodes[from];
        if (node != c->node)
            tsr_steps_copy(c->steps, TSRI_PEER(agent(c, node, rank)), TSRI_OUTPUT(s.at), s.count);
    }
    for (int client = 0; client < c->client_count; client++) {
        int owner = c->clients[client];
        for (int seat = 0; owner != rank && seat < width; seat++)
            tsr_steps_copy(c->steps, kept(c, client, index, width, seat), TSRI_PEER(owner),
                           slice(c, owner, index).count);
    }
}

/* Gather and scatter: where a rank on a slice's way between its owner and the root has it. The
 * ends are the caller's buffers, and between them is the root's agent on the owner's node. */
static tsr_place stop_of(const cluster *c, int owner, int64_t index, bool reads)
{
    const tsr_call *call = c->call;
    int64_t at = slice(c, owner, index).at;
    if (call->rank == owner || call->rank == call->root)
        return reads ? tsri_own_input(call, at) : tsri_own_output(call, at);
    return TSRI_SCRATCH(((index & 1) * node_size(c, c->node) + c->seats[owner]) * c->length);
}

/* Moves a slice of every block to its agent, or on from there. */
static void relay_blocks(const cluster *c, int64_t index, bool to_agent)
{
    const tsr_call *call = c->call;
    for (int owner = 0; owner < call->size; owner++) {
        int source = call->collective == TSR_GATHER ? owner : call->root;
        int target = call->collective == TSR_GATHER ? call->root : owner;
        int via = agent(c, call->nodes[owner], call->root);
        int from = to_agent ? source : via;
        int to = to_agent ? via : target;
        bool stays_with_root = owner == call->root && to_agent;
        if ((from == call->rank || to == call->rank) && (from != to || stays_with_root))
            tsr_steps_copy(c->steps,
                           from == call->rank ? stop_of(c, owner, index, true) : TSRI_PEER(from),
                           to == call->rank ? stop_of(c, owner, index, false) : TSRI_PEER(to),
                           slice(c, owner, index).count);
    }
}

static void list_round(const cluster *c, int64_t index)
{
    switch (c->call->collective) {
    case TSR_REDUCE_SCATTER:
        reduce_in_node(c, index);
        reduce_across_nodes(c, index - 1);
        break;
    case TSR_ALL_REDUCE:
        reduce_in_node(c, index);
        spread_across_nodes(c, index - 1);
        tsr_steps_next_round(c->steps);
        reduce_across_nodes(c, index);
        spread_in_node(c, index - 1);
        break;
    case TSR_REDUCE:
        reduce_in_node(c, index);
        pass_totals_to_root(c, index - 1, false);
        tsr_steps_next_round(c->steps);
        reduce_across_nodes(c, index);
        pass_totals_to_root(c, index - 1, true);
        break;
    case TSR_GATHER:
    case TSR_SCATTER:
        relay_blocks(c, index, true);
        relay_blocks(c, index - 1, false);
        break;
    case TSR_ALL_TO_ALL:
        collect_in_node(c, index);
        deliver_across_nodes(c, index - 1);
        break;
    default:
        spread_across_nodes(c, index);
        spread_in_node(c, index - 1);
    }
    tsr_steps_next_round(c->steps);
}

static void seat_ranks(cluster *c)
{
    const tsr_call *call = c->call;
    for (int rank = 0; rank < call->size; rank++)
        c->seats[rank] = c->first[call->nodes[rank] + 1]++;
    for (int node = 0; node < call->node_count; node++)
        c->first[node + 1] += c->first[node];
    for (int rank = 0; rank < call->size; rank++)
        c->ranks[c->first[call->nodes[rank]] + c->seats[rank]] = rank;
    for (int owner = 0; owner < call->size; owner++)
        if (agent(c, c->node, owner) == call->rank)
            c->clients[c->client_count++] = owner;
}

tsr_status tsri_two_level_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    (void)user;
    size_t size = (size_t)call->size;
    int64_t longest = tsri_longest_block(call);
    int *room = tsri_calloc(4 * size + 1, sizeof *room);
    cluster c = {.call = call,
                 .steps = steps,
                 .terms = tsri_calloc(size, sizeof *c.terms),
                 .node = call->nodes[call->rank],
                 .length = tsri_slice_length(call, longest, SLICE_BYTES, MOST_SLICES)};
    tsr_status status = room && c.terms ? TSR_OK : TSR_ERR_NOMEM;
    if (status == TSR_OK) {
        c.ranks = room;
        c.seats = room + size;
        c.clients = room + 2 * size;
        c.first = room + 3 * size;
        seat_ranks(&c);
        for (int64_t index = 0; index <= tsri_ceil_div(longest, c.length); index++)
            list_round(&c, index);
    }
    free(room);
    free(c.terms);
    return status;
}

/* An average of the nodes' averages is right only if they are of one size. An agent knows the
 * lengths of its node's blocks only if they are even. */
bool tsri_two_level_accepts(void *user, const tsr_call *call)
{
    (void)user;
    if (call->collective == TSR_ALL_TO_ALL)
        return !call->uneven;
    if (!tsri_collective_reduces(call->collective) || call->op != TSR_AVG)
        return true;
    for (int node = 0; node < call->node_count; node++) {
        int64_t members = 0;
        for (int rank = 0; rank < call->size; rank++)
            members += call->nodes[rank] == node;
        if (members * call->node_count != call->size)
            return false;
    }
    return true;
}

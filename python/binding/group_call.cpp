#include "group_call.hpp"

#include <cinttypes>

namespace
{

int64_t add_counts(const std::vector<int64_t> &counts, const char *name, int size)
{
    if (counts.size() != size_t(size))
        check(
            tsr_fail(TSR_ERR_INVALID, "there are %zu %s for %d ranks", counts.size(), name, size));
    int64_t total = 0;
    for (int64_t count : counts)
        if (count < 0 || __builtin_add_overflow(total, count, &total))
            check(tsr_fail(TSR_ERR_INVALID, "one of the %s is %" PRId64, name, count));
    return total;
}

void require_length(const Flat &array, const char *name, int64_t length, bool or_more = false)
{
    if (!array.dtype && length)
        check(tsr_fail(TSR_ERR_INVALID, "the %s is None, but this rank needs one", name));
    if (array.count < length || (array.count > length && !or_more))
        check(tsr_fail(TSR_ERR_INVALID, "the %s has %" PRId64 " element(s), not %" PRId64, name,
                       array.count, length));
}

/* For a call between each rank's block and the whole of them. */
void measure_blocks(GroupCall &call, int rank, int size)
{
    bool joins = call.kind == TSR_ALL_GATHER || call.kind == TSR_GATHER;
    bool rooted = call.kind == TSR_GATHER || call.kind == TSR_SCATTER;
    const Flat &block = joins ? call.input : call.output;
    int64_t total = call.counts ? add_counts(*call.counts, "counts", size) : block.count * size;
    if (call.counts)
        require_length(block, joins ? "input" : "output", (*call.counts)[size_t(rank)]);
    else
        call.count = block.count;
    if (!rooted || rank == call.root)
        require_length(joins ? call.output : call.input, joins ? "output" : "input", total);
}

void measure_all_to_all(GroupCall &call, int size)
{
    if (call.counts)
        require_length(call.input, "input", add_counts(*call.counts, "counts", size), true);
    if (call.receive_counts)
        require_length(call.output, "output",
                       add_counts(*call.receive_counts, "receive_counts", size), true);
    if (call.counts.has_value() != (call.receive_counts || call.discovered))
        check(
            tsr_fail(TSR_ERR_INVALID, "counts go with either receive_counts or discovered_counts"));
    if (call.counts)
        return;
    if (call.input.count % size)
        check(tsr_fail(TSR_ERR_INVALID, "%d ranks cannot share the input's %" PRId64 " element(s)",
                       size, call.input.count));
    require_length(call.output, "output", call.input.count);
    call.count = call.input.count / size;
}

/* For a call whose two arrays are alike. */
void measure_whole(GroupCall &call, int rank)
{
    bool reads =
        call.kind != GroupCall::RECEIVE && (call.kind != TSR_BROADCAST || rank == call.root);
    bool writes = call.kind != GroupCall::SEND && (call.kind != TSR_REDUCE || rank == call.root);
    call.count =
        (reads && call.input.dtype) || !call.output.dtype ? call.input.count : call.output.count;
    if (reads)
        require_length(call.input, "input", call.count);
    if (writes)
        require_length(call.output, "output", call.count);
}

/* Counts are in host memory, wherever the data is. */
int64_t *borrow_discovered_counts(Arrays &arrays, nb::handle given, int size)
{
    Arrays own;
    Flat counts = own.borrow_flat(given, "discovered_counts", true);
    if (counts.dtype != TSR_I64 || counts.count != size || own.memory != TSR_MEMORY_HOST ||
        reinterpret_cast<uintptr_t>(counts.data) % alignof(int64_t))
        check(tsr_fail(TSR_ERR_INVALID, "discovered_counts must be %d aligned i64 in host memory",
                       size));
    arrays.owners.push_back(std::move(own.owners.front()));
    return static_cast<int64_t *>(counts.data);
}

} // namespace

void GroupCall::borrow(const tsr_group *group, Arrays &arrays, nb::handle given_input,
                       nb::handle given_output, nb::handle discovered_counts)
{
    const int rank = tsr_group_rank(group), size = tsr_group_size(group);
    const bool has_blocks = kind == TSR_ALL_GATHER || kind == TSR_REDUCE_SCATTER ||
                            kind == TSR_GATHER || kind == TSR_SCATTER;
    const bool in_place = given_output.is_none() && !has_blocks && kind != SEND;
    const bool only_read =
        (kind == TSR_BROADCAST && rank == root) || (kind == TSR_REDUCE && rank != root);
    input = arrays.borrow_flat(given_input, "input", in_place && !only_read);
    output = in_place ? input : arrays.borrow_flat(given_output, "output", true);
    dtype = input.dtype ? input.dtype : output.dtype;
    if (!dtype)
        check(tsr_fail(TSR_ERR_INVALID, "there is no array; an empty one would give the dtype"));
    if (output.dtype && output.dtype != dtype)
        check(tsr_fail(TSR_ERR_INVALID, "the input has dtype %s, and the output %s",
                       tsr_dtype_name(dtype), tsr_dtype_name(output.dtype)));
    if (!discovered_counts.is_none())
        discovered = borrow_discovered_counts(arrays, discovered_counts, size);
    if (has_blocks)
        measure_blocks(*this, rank, size);
    else if (kind == TSR_ALL_TO_ALL)
        measure_all_to_all(*this, size);
    else
        measure_whole(*this, rank);
}

tsr_status GroupCall::issue(tsr_group *group, tsr_memory memory, tsr_request **request) const
{
    tsr_collective_opts opts = TSR_COLLECTIVE_OPTS_INIT;
    opts.counts = counts ? counts->data() : nullptr;
    opts.receive_counts = receive_counts ? receive_counts->data() : nullptr;
    opts.discovered_counts = discovered;
    opts.capacity = discovered ? output.count : 0;
    opts.algorithm = algorithm ? algorithm->c_str() : nullptr;
    opts.stream = reinterpret_cast<void *>(stream);
    opts.memory = memory;
    opts.reproducible = reproducible;
    opts.unchecked = unchecked;
    opts.native_reductions = native_reductions;
    opts.request = request;
    switch (kind) {
    case TSR_ALL_GATHER:
        return tsr_all_gather(group, input.data, output.data, count, dtype, &opts);
    case TSR_REDUCE_SCATTER:
        return tsr_reduce_scatter(group, input.data, output.data, count, dtype, op, &opts);
    case TSR_ALL_REDUCE:
        return tsr_all_reduce(group, input.data, output.data, count, dtype, op, &opts);
    case TSR_ALL_TO_ALL:
        return tsr_all_to_all(group, input.data, output.data, count, dtype, &opts);
    case TSR_BROADCAST:
        return tsr_broadcast(group, input.data, output.data, count, dtype, root, &opts);
    case TSR_REDUCE:
        return tsr_reduce(group, input.data, output.data, count, dtype, op, root, &opts);
    case TSR_GATHER:
        return tsr_gather(group, input.data, output.data, count, dtype, root, &opts);
    case TSR_SCATTER:
        return tsr_scatter(group, input.data, output.data, count, dtype, root, &opts);
    case SEND:
        return tsr_send(group, input.data, count, dtype, root, &opts);
    default:
        return tsr_receive(group, output.data, count, dtype, root, &opts);
    }
}

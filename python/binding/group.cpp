#include "group_call.hpp"
#include "request.hpp"

#include <utility>

namespace
{

/* Coalesced calls are kept here and reach the library together, so that no other thread's call
 * falls among them and an exception starts none. */
struct Coalesced {
    bool blocking;
    nb::object request;
    std::vector<GroupCall> calls;
    Arrays arrays;
    bool refused = false;
};

struct Group {
    nb::object submit(GroupCall call, bool blocking, nb::handle input, nb::handle output,
                      nb::handle discovered_counts = nb::none())
    {
        if (coalesced) {
            std::shared_ptr<Coalesced> batch = coalesced; /* Borrowing runs Python code. */
            bool refused_before = std::exchange(batch->refused, true);
            call.borrow(handle, batch->arrays, input, output, discovered_counts);
            batch->refused = refused_before;
            batch->calls.push_back(std::move(call));
            return batch->request;
        }
        Arrays arrays;
        call.borrow(handle, arrays, input, output, discovered_counts);
        check(context->check_device(arrays));
        Request request(context);
        request.launch(blocking, std::move(arrays),
                       [&, memory = arrays.memory](tsr_request **started) {
                           return call.issue(handle, memory, started);
                       });
        return nb::cast(std::move(request));
    }

    Context context;
    tsr_group *handle = nullptr;
    std::shared_ptr<Coalesced> coalesced = {};
};

struct Batch {
    nb::object enter()
    {
        Group &group = nb::cast<Group &>(owner);
        if (group.coalesced)
            check(tsr_fail(TSR_ERR_INVALID, "the group is already coalescing"));
        group.coalesced.reset(new Coalesced{blocking, nb::cast(Request(group.context)), {}, {}});
        return group.coalesced->request;
    }

    void exit(nb::handle raised, nb::handle, nb::handle)
    {
        Group &group = nb::cast<Group &>(owner);
        std::shared_ptr<Coalesced> batch = std::move(group.coalesced);
        if (!batch)
            return;
        Request &request = nb::cast<Request &>(batch->request);
        if (!raised.is_none() || batch->refused) {
            request.fail("the coalesced calls were dropped, since their block had an error");
            if (raised.is_none())
                request.test();
            return;
        }
        check(group.context->check_device(batch->arrays));
        const tsr_memory memory = batch->arrays.memory;
        request.launch(batch->blocking, std::move(batch->arrays), [&](tsr_request **started) {
            if (tsr_status status = tsr_coalesce_begin(group.handle))
                return status;
            for (const GroupCall &call : batch->calls)
                if (tsr_status status = call.issue(group.handle, memory, started)) {
                    std::string reason = tsr_last_error();
                    (void)tsr_coalesce_end(group.handle);
                    return tsr_fail(status, "%s", reason.c_str());
                }
            return tsr_coalesce_end(group.handle);
        });
    }

    nb::object owner;
    bool blocking;
};

Group find_group(const Context &context, const Mesh *mesh, nb::handle axis)
{
    std::optional<Mesh> line;
    if (!axis.is_none() && !mesh)
        check(tsr_fail(TSR_ERR_INVALID, "an axis is given without a mesh"));
    if (!axis.is_none())
        line =
            nb::cast<Mesh>(nb::cast(*mesh).attr("along")(tsr_context_rank(context->handle), axis));
    const tsr_mesh *ranks = line ? line->get() : mesh ? mesh->get() : nullptr;
    Group group{context};
    context->call(
        [&] { return tsr_context_group(context->handle, ranks, TSR_ALL_AXES, &group.handle); });
    return group;
}

Request group_barrier(const Group &group, bool blocking)
{
    if (group.coalesced)
        check(tsr_fail(TSR_ERR_INVALID, "a barrier cannot be coalesced"));
    Request request(group.context);
    request.launch(blocking, {}, [&](tsr_request **started) {
        return started ? tsr_barrier_start(group.handle, started) : tsr_barrier(group.handle);
    });
    return request;
}

std::optional<std::string> last_algorithm_of(const Group &group)
{
    std::optional<std::string> found;
    group.context->call([&] {
        if (const char *name = tsr_group_last_algorithm(group.handle))
            found = name;
        return TSR_OK;
    });
    return found;
}

const char *topology_of(const Group &group, const std::string &device)
{
    if (device != "cpu" && device != "cuda")
        check(tsr_fail(TSR_ERR_INVALID, "the device \"%s\" is not cpu or cuda", device.c_str()));
    return tsr_group_topology(group.handle, device == "cpu" ? TSR_MEMORY_HOST : TSR_MEMORY_CUDA);
}

/* A collective's own keywords. Each stores its value in the call. */
struct CountsKeyword {
    using Value = Counts;
    static auto declare()
    {
        return "counts"_a = nb::none();
    }
    static void store(GroupCall &call, Value value)
    {
        call.counts = std::move(value);
    }
};

struct RootKeyword {
    using Value = int;
    static auto declare()
    {
        return "root"_a = 0;
    }
    static void store(GroupCall &call, Value value)
    {
        call.root = value;
    }
};

struct OpKeyword {
    using Value = std::string;
    static auto declare()
    {
        return "op"_a = "sum";
    }
    static void store(GroupCall &call, const Value &value)
    {
        check(tsr_op_from_text(value.c_str(), &call.op));
    }
};

template <bool GroupCall::*flag> struct FlagKeyword {
    using Value = bool;
    static auto declare()
    {
        return nb::arg(flag == &GroupCall::reproducible ? "reproducible" : "native_reductions") =
                   false;
    }
    static void store(GroupCall &call, Value value)
    {
        call.*flag = value;
    }
};

template <typename... Keywords, typename Output>
void bind_collective(nb::class_<Group> &groups, tsr_collective kind, Output output_argument,
                     const char *doc)
{
    groups.def(
        tsr_collective_name(kind),
        [kind](Group &group, nb::handle input, nb::handle output,
               typename Keywords::Value... values, std::optional<std::string> algorithm,
               bool blocking, uintptr_t stream, bool unchecked) {
            GroupCall call{kind, stream, std::move(algorithm), unchecked};
            (Keywords::store(call, std::move(values)), ...);
            return group.submit(std::move(call), blocking, input, output);
        },
        "input"_a.none(), output_argument, nb::kw_only(), Keywords::declare()...,
        "algorithm"_a = nb::none(), "blocking"_a = true, "stream"_a = 0, "unchecked"_a = false,
        doc);
}

template <typename... Keywords, typename... Arguments> void bind_reduction(Arguments &&...arguments)
{
    bind_collective<OpKeyword, Keywords..., FlagKeyword<&GroupCall::reproducible>,
                    FlagKeyword<&GroupCall::native_reductions>>(arguments...);
}

nb::object all_to_all(Group &group, nb::handle input, nb::handle output, Counts counts,
                      Counts receive_counts, nb::handle discovered_counts,
                      std::optional<std::string> algorithm, bool blocking, uintptr_t stream,
                      bool unchecked)
{
    return group.submit({TSR_ALL_TO_ALL, stream, std::move(algorithm), unchecked, std::move(counts),
                         std::move(receive_counts)},
                        blocking, input, output, discovered_counts);
}

template <int kind>
nb::object transfer(Group &group, nb::handle array, int peer, bool blocking, uintptr_t stream)
{
    GroupCall call{kind, stream};
    call.root = peer;
    return kind == GroupCall::SEND ? group.submit(std::move(call), blocking, array, nb::none())
                                   : group.submit(std::move(call), blocking, nb::none(), array);
}

void bind_group_calls(nb::class_<Group> &groups)
{
    const auto required = "output"_a.none();
    const auto optional = "output"_a = nb::none();
    bind_collective<CountsKeyword>(groups, TSR_ALL_GATHER, required,
                                   "Joins every rank's input in rank order.");
    bind_reduction<CountsKeyword>(groups, TSR_REDUCE_SCATTER, required,
                                  "Each rank gets the reduction of its block of every input.");
    bind_reduction<>(groups, TSR_ALL_REDUCE, optional,
                     "Every rank gets the reduction of the inputs; in place with no output.");
    bind_collective<RootKeyword>(groups, TSR_BROADCAST, optional,
                                 "Every rank gets the root's input; in place with no output.");
    bind_reduction<RootKeyword>(groups, TSR_REDUCE, optional,
                                "The root gets the reduction; in place with no output.");
    bind_collective<RootKeyword, CountsKeyword>(
        groups, TSR_GATHER, required,
        "An all-gather into the root's output. Others may give None.");
    bind_collective<RootKeyword, CountsKeyword>(
        groups, TSR_SCATTER, required,
        "Each rank gets its block of the root's input. Others may give None for theirs.");
    groups
        .def("all_to_all", all_to_all, "input"_a, optional, nb::kw_only(), "counts"_a = nb::none(),
             "receive_counts"_a = nb::none(), "discovered_counts"_a = nb::none(),
             "algorithm"_a = nb::none(), "blocking"_a = true, "stream"_a = 0, "unchecked"_a = false,
             "Block j of rank i's input becomes block i of rank j's output. Uneven counts go with "
             "receive_counts, or with an array of i64 into which the call writes them.")
        .def("send", transfer<GroupCall::SEND>, "input"_a, "peer"_a, nb::kw_only(),
             "blocking"_a = true, "stream"_a = 0, "Transfers between two ranks match in order.")
        .def("receive", transfer<GroupCall::RECEIVE>, "output"_a, "peer"_a, nb::kw_only(),
             "blocking"_a = true, "stream"_a = 0, "Takes a send of the same dtype and length.")
        .def("barrier", group_barrier, nb::kw_only(), "blocking"_a = true,
             "Completes once every rank of the group has called it.");
}

} // namespace

void bind_groups(nb::module_ &module, nb::class_<Context> &contexts)
{
    bind_requests(module);
    nb::class_<Batch>(module, "Batch", "What Group.coalesce() gives, for a `with` statement.")
        .def("__enter__", &Batch::enter)
        .def("__exit__", &Batch::exit, nb::arg().none(), nb::arg().none(), nb::arg().none());
    nb::class_<Group> groups(
        module, "Group",
        "Some of a context's ranks, numbered from 0, and their collectives on contiguous arrays. "
        "Each call gives a Request. With blocking=False on every rank, it has only started.");
    groups.def_prop_ro("rank", [](const Group &g) { return tsr_group_rank(g.handle); })
        .def_prop_ro("size", [](const Group &g) { return tsr_group_size(g.handle); })
        .def_prop_ro("last_algorithm", last_algorithm_of, "That of the group's last collective.")
        .def("topology", topology_of, "device"_a = "cpu", "The group's key in a tuning.")
        .def(
            "coalesce",
            [](nb::handle_t<Group> self, bool blocking) {
                return Batch{nb::borrow(self), blocking};
            },
            nb::kw_only(), "blocking"_a = true,
            "The calls on this object in a `with` block run together at its end, as one Request. "
            "They are all collectives or all transfers, and none writes what another uses.");
    bind_group_calls(groups);
    contexts.def("group", find_group, "mesh"_a = nb::none(), "axis"_a = nb::none(),
                 "All the ranks, those of a mesh, or those on this rank's line along one axis.");
}

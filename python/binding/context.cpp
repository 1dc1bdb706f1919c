#include "context.hpp"

#include <string_view>
#include <utility>

#include <sys/syscall.h>

#include "progress_thread.hpp"

/* The connection that this thread is aborting. */
static thread_local const Connection *aborting;

Connection::~Connection()
{
    sweep();
    WithoutGil unlocked;
    tsr_context_destroy(handle);
}

/* Whether the library may be in the middle of a change, further up this thread's stack. */
bool Connection::is_in_callback() const
{
    return user_ == std::this_thread::get_id() || aborting == this || on_progress_thread();
}

tsr_status Connection::admit()
{
    if (is_in_callback())
        return tsr_fail(TSR_ERR_INVALID, "a context cannot be used by its own transport");
    /* The library refuses a forked child, but a mutex that was held at the fork never opens. */
    if (mutex_.try_lock())
        mutex_.unlock();
    else if (process_ != getpid())
        return tsr_fail(TSR_ERR_INVALID, "a context cannot be used in a forked process");
    return TSR_OK;
}

/* A context that could not be made counts as failed. Keeps this thread's last message. */
bool Connection::has_failed_over_transport() const
{
    if (!transport.object || !transport.is_used)
        return false;
    if (!handle)
        return true;
    std::string message = tsr_last_error();
    bool failed = tsr_context_status(handle) != TSR_OK;
    (void)tsr_fail(TSR_ERR_PEER, "%s", message.c_str());
    return failed;
}

void Connection::conclude(tsr_status status, bool peer_lost, Arrays *borrowed)
{
    if (borrowed)
        retain_if_abandoned(*borrowed);
    nb::object interrupted = nb::steal(std::exchange(interruption, nullptr));
    /* The library takes a transport's abort for a peer's failure. */
    if (status == TSR_ERR_PEER && transport.failure == TSR_ERR_SYSTEM) {
        status = TSR_ERR_SYSTEM;
        peer_lost = false;
    }
    /* That abort, or what the progress thread has met since, is for the next call. */
    bool is_for_later = status == TSR_OK && (has_progress_thread || transport.failure != TSR_OK);
    nb::object cause = is_for_later ? nb::object() : std::move(transport.error);
    nb::object deferred = std::move(transport.deferred);
    nb::object error = status == TSR_OK ? nb::object() : make_error(status);
    if (peer_lost)
        error = nb::module_::import_("tessera._errors").attr("PeerLostError")(*error.attr("args"));
    sweep();
    if (interrupted)
        raise_error(interrupted);
    if (deferred && (!error || !nb::isinstance(deferred, PyExc_Exception)))
        raise_error(deferred);
    if (!cause)
        cause = deferred;
    if (cause && !nb::isinstance(cause, PyExc_Exception)) /* Such as KeyboardInterrupt. */
        raise_error(cause);
    if (cause && error)
        error.attr("__cause__") = cause;
    if (error)
        raise_error(error);
}

void Connection::abort(const std::string &reason)
{
    {
        WithoutGil unlocked;
        const Connection *outer = std::exchange(aborting, this);
        tsr_context_abort(handle, reason.c_str());
        aborting = outer;
    }
    sweep();
    if (transport.deferred)
        raise_error(nb::object(std::move(transport.deferred)));
}

void Connection::discard(Garbage garbage)
{
    garbage_.push_back(std::move(garbage));
    sweep();
}

void Connection::sweep()
{
    while (!garbage_.empty() && !is_in_callback() && mutex_.try_lock()) {
        Garbage garbage = std::move(garbage_.back());
        garbage_.pop_back();
        {
            WithoutGil unlocked;
            std::lock_guard<std::mutex> guard(mutex_, std::adopt_lock);
            user_ = std::this_thread::get_id();
            tsr_executor_destroy(garbage.executor);
            tsr_sync_destroy(garbage.sync);
            if (garbage.buffer && !transport.abandoned)
                (void)tsr_buffer_free(handle, TSR_MEMORY_HOST, garbage.buffer);
            user_ = std::thread::id();
        }
        retain_if_abandoned(garbage.arrays);
    }
}

void Connection::retain_if_abandoned(Arrays &arrays) const
{
    if (transport.abandoned)
        (void)new Arrays(std::move(arrays));
}

tsr_status Connection::check_device(const Arrays &arrays) const
{
    if (arrays.memory != TSR_MEMORY_CUDA || cuda_device < 0 || arrays.device == cuda_device)
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID, "the arrays are on CUDA device %d, and the context on %d",
                    arrays.device, cuda_device);
}

namespace
{

/* Python runs the handlers of signals on the main thread alone. */
tsr_status check_signals(void *) noexcept
{
    if (!interruption && syscall(SYS_gettid) != getpid())
        return TSR_OK;
    WithGil locked;
    if (!interruption && PyErr_CheckSignals() == 0)
        return TSR_OK;
    if (!interruption)
        interruption = nb::python_error().value().inc_ref().ptr();
    return tsr_fail(TSR_ERR_SYSTEM, "a wait was interrupted by %s", Py_TYPE(interruption)->tp_name);
}

/* A transport cannot abort a context that is still being made. */
tsr_status check_transport_and_signals(void *transport) noexcept
{
    tsr_status status = static_cast<const Transport *>(transport)->check();
    return status != TSR_OK ? status : check_signals(nullptr);
}

int delete_connection(void *connection)
{
    delete static_cast<Connection *>(connection);
    return 0;
}

/* The collector may run on a progress thread, which cannot wait for its own end. */
void release_connection(Connection *connection)
{
    if (on_progress_thread())
        (void)Py_AddPendingCall(delete_connection, connection);
    else
        delete connection;
}

/* A tessera.Options, read. */
struct Options {
    explicit Options(nb::handle given)
    {
        value.check_interrupt = check_signals;
        if (given.is_none())
            return;
        if (!nb::isinstance(given, nb::module_::import_("tessera._records").attr("Options")))
            nb::raise_type_error("%s is not a tessera.Options", nb::repr(given).c_str());
        bool peer_memory = true;
        bool progress_thread = false;
        read(given, "timeout", value.timeout_seconds);
        read(given, "max_message_bytes", value.max_message_bytes);
        read(given, "plan_cache_size", value.plan_cache_size);
        read(given, "peer_memory", peer_memory);
        read(given, "ranks_per_node", value.ranks_per_node);
        read(given, "trace_entries", value.trace_entries);
        read(given, "progress_thread", progress_thread);
        value.no_peer_memory = !peer_memory;
        value.progress_thread = progress_thread;
        if (!given.attr("allocator").is_none())
            allocator = std::make_shared<Allocator>(given.attr("allocator"), value);
        if (!given.attr("trace_dir").is_none()) {
            trace_dir = path_of(given.attr("trace_dir"));
            value.trace_dir = trace_dir.c_str();
        }
    }

    template <typename Field> static void read(nb::handle given, const char *name, Field &field)
    {
        nb::object setting = given.attr(name);
        if (!nb::try_cast(setting, field))
            check(tsr_fail(TSR_ERR_INVALID, "the option %s cannot be %s", name,
                           nb::repr(setting).c_str()));
    }

    static nb::bytes path_of(nb::handle path)
    {
        return nb::bytes(nb::module_::import_("os").attr("fsencode")(path));
    }

    tsr_context_opts value = TSR_CONTEXT_OPTS_INIT;
    nb::bytes trace_dir;
    std::shared_ptr<Allocator> allocator;
};

Context new_context(const Options &options)
{
    Context context{{new Connection, release_connection}};
    context->has_progress_thread = options.value.progress_thread;
    context->allocator = options.allocator;
    return context;
}

bool uses_transport(const tsr_context *context)
{
    for (int rank = 0; rank < tsr_context_size(context); rank++) {
        tsr_path path = TSR_PATH_INIT;
        check(tsr_context_path(context, TSR_MEMORY_HOST, rank, &path));
        if (std::string_view(path.name) == "transport")
            return true;
    }
    return false;
}

void init_context(Context *self, nb::object transport, nb::handle given)
{
    Options options(given);
    Context context = new_context(options);
    context->transport.object = std::move(transport);
    tsr_transport callbacks = context->transport.callbacks();
    options.value.check_interrupt = check_transport_and_signals;
    options.value.interrupt_user = &context->transport;
    context->call([&] { return tsr_context_create(&callbacks, &options.value, &context->handle); });
    context->transport.context = context->handle;
    context->transport.is_used = uses_transport(context->handle);
    new (self) Context(std::move(context));
}

std::vector<Context> create_threads(int size, nb::handle given)
{
    Options options(given);
    std::vector<Context> contexts(size > 0 && size <= TSR_MAX_RANKS ? size : 1);
    std::vector<tsr_context *> handles(contexts.size());
    for (Context &context : contexts)
        context = new_context(options);
    check(tsr_context_create_threads(size, &options.value, handles.data()));
    for (size_t rank = 0; rank < contexts.size(); rank++)
        contexts[rank]->handle = handles[rank];
    return contexts;
}

void reshard(const Context &context, const nb::iterable &given, const nb::sequence &sources,
             const nb::sequence &targets, uintptr_t stream, size_t scratch_limit, bool reproducible,
             bool native_reductions, bool check_once, bool partial_on_zero, bool in_place)
{
    Moves moves(given);
    const std::vector<tsr_move> &views = moves.views;
    Arrays arrays;
    tsr_status status = arrays.borrow(views, tsr_context_rank(context->handle), sources, targets);
    if (status == TSR_OK)
        status = context->check_device(arrays);
    tsr_reshard_opts opts = TSR_RESHARD_OPTS_INIT;
    opts.strides = arrays.strides.data();
    opts.stream = reinterpret_cast<void *>(stream);
    opts.scratch_limit = scratch_limit;
    opts.memory = arrays.memory;
    opts.reproducible = reproducible;
    opts.native_reductions = native_reductions;
    opts.check_once = check_once;
    opts.in_place = in_place;
    opts.partial_on_zero = partial_on_zero;
    auto body = [&] {
        tsr_context *handle = context->handle;
        if (status == TSR_OK)
            return tsr_reshard(handle, views.size(), views.data(), arrays.buffers.data(), &opts);
        if (!check_once)
            return tsr_reshard_decline(handle, views.size(), views.data(), status);
        /* The others may be past their only vote, and would not hear a refusal. */
        std::string reason = tsr_last_error();
        tsr_context_abort(handle, reason.c_str());
        return tsr_fail(status, "%s", reason.c_str());
    };
    context->call(body, &arrays);
}

void decline(const Context &context, const nb::iterable &given, const std::string &reason)
{
    Moves moves(given);
    context->call([&] {
        (void)tsr_reshard_decline(context->handle, moves.views.size(), moves.views.data(),
                                  tsr_fail(TSR_ERR_INVALID, "%s", reason.c_str()));
        return TSR_OK;
    });
}

struct Buffer {
    ~Buffer()
    {
        context->discard({nullptr, data, {}});
    }

    Context context;
    void *data;
};

nb::ndarray<nb::memview, uint8_t> allocate(const Context &context, size_t bytes)
{
    std::unique_ptr<Buffer> buffer(new Buffer{context, nullptr});
    context->call([&] {
        return tsr_buffer_alloc(context->handle, TSR_MEMORY_HOST, bytes + !bytes, &buffer->data);
    });
    nb::capsule owner(buffer.get(), [](void *p) noexcept { delete static_cast<Buffer *>(p); });
    return {buffer.release()->data, {bytes}, owner};
}

void barrier(const Context &context)
{
    context->call([&] { return tsr_context_barrier(context->handle); });
}

void abort_context(const Context &context, const std::string &reason)
{
    context->abort(reason);
}

void dump_trace(const Context &context, nb::handle directory)
{
    nb::bytes path = directory.is_none() ? nb::bytes("") : Options::path_of(directory);
    const char *text = directory.is_none() ? nullptr : path.c_str();
    context->call([&] { return tsr_context_dump_trace(context->handle, text); });
}

bool has_failed(const Context &context)
{
    bool failed = false;
    context->call([&] {
        failed = tsr_context_status(context->handle) != TSR_OK;
        return TSR_OK;
    });
    return failed;
}

nb::tuple context_nodes(const Context &context)
{
    return tuple_from(tsr_context_size(context->handle), tsr_context_nodes(context->handle));
}

nb::object context_path(const Context &context, int rank, const std::string &device)
{
    if (device != "cpu" && device != "cuda")
        check(tsr_fail(TSR_ERR_INVALID, "the device \"%s\" is not cpu or cuda", device.c_str()));
    tsr_memory memory = device == "cpu" ? TSR_MEMORY_HOST : TSR_MEMORY_CUDA;
    tsr_path path = TSR_PATH_INIT;
    context->call([&] { return tsr_context_path(context->handle, memory, rank, &path); });
    return nb::module_::import_("tessera._records")
        .attr("Path")("name"_a = path.name, "fallback"_a = path.fallback != 0,
                      "reason"_a = nb::str(path.reason));
}

} // namespace

void bind_contexts(nb::module_ &module)
{
    nb::class_<Context> contexts(module, "Context", "One rank's connection to the others.");
    bind_groups(module, contexts);
    bind_algorithms(module, contexts);
    contexts
        .def("__init__", init_context, "transport"_a, "options"_a = nb::none(),
             "Collective. Processes on one host share memory; the rest use the transport.")
        .def_static("threads", create_threads, "size"_a, "options"_a = nb::none(),
                    "The contexts of ranks that are threads of this process.")
        .def_prop_ro("rank", [](const Context &c) { return tsr_context_rank(c->handle); })
        .def_prop_ro("size", [](const Context &c) { return tsr_context_size(c->handle); })
        .def_prop_ro("nodes", context_nodes, "The node of each rank, for Plan.")
        .def_prop_ro("failed", has_failed, "Whether an error has left it refusing all work.")
        .def("path", context_path, "rank"_a, "device"_a = "cpu",
             "How \"cpu\" or \"cuda\" data goes to a rank, and why.")
        .def(
            "reshard", reshard, "moves"_a, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
            "scratch_limit"_a = 0, "reproducible"_a = false, "native_reductions"_a = false,
            "check_once"_a = false, "partial_on_zero"_a = false, "in_place"_a = false,
            "Collective over the meshes. Plans through a cache, checks that the ranks agree and "
            "runs. Takes a source and a target array for each move; None where a rank has none. "
            "With check_once, only a plan's first call waits for that check, and a bad array fails "
            "the context. With in_place, a source and its target are contiguous views from the "
            "start of one buffer.")
        .def("decline", decline, "moves"_a, "reason"_a,
             "Collective. Stands in for reshard() or Executor() on a rank that has already failed: "
             "the others raise PeerError with the reason.")
        .def("allocate", allocate, "nbytes"_a, "Host memory that ranks on this host read in place.")
        .def("enable_cuda", enable_cuda, "device"_a, nb::kw_only(), "transport"_a = "auto",
             "ipc"_a = false,
             "Collective. Lets the context move arrays on `device`, which must be the current one, "
             "now and in every later call.")
        .def("wait_stream", wait_stream, "stream"_a,
             "Waits for a CUDA stream, watching the deadline and asynchronous errors.")
        .def("barrier", barrier, "Collective over all ranks.")
        .def("abort", abort_context, "reason"_a,
             "Fails the context, and the ranks waiting for it. Any thread may call it to end a "
             "wait.")
        .def("dump_trace", dump_trace, "directory"_a = nb::none(),
             "Writes the flight recorder's entries, for `tessera trace`.");
}

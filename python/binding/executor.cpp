#include "context.hpp"
#include "mapping.hpp"

namespace
{

/* Appends a local tensor's strides, without those of dimensions that have one element. */
void keep_strides(const tsr_layout *layout, int rank, const int64_t *strides,
                  std::vector<int64_t> &kept)
{
    int64_t shape[TSR_MAX_DIMS];
    if (strides && tsr_layout_local_shape(layout, rank, shape) == TSR_OK)
        for (int dim = 0; dim < tsr_layout_ndim(layout); dim++)
            if (shape[dim] > 1)
                kept.push_back(strides[dim]);
}

/* Notes the strides of the first run, and refuses others. */
tsr_status check_strides(std::vector<std::vector<int64_t>> &first, size_t index,
                         const std::vector<int64_t> &strides)
{
    if (index == first.size())
        first.push_back(strides);
    if (strides == first[index])
        return TSR_OK;
    return tsr_fail(TSR_ERR_INVALID,
                    "the strides are not those that the executor was prepared for");
}

/* Turns the caller's arrays into the buffers of a run. The first call also gives their strides. */
struct Binder {
    virtual ~Binder() = default;
    virtual tsr_status bind(const std::vector<tsr_move> &moves, int rank, nb::handle sources,
                            nb::handle targets, Arrays &arrays) = 0;
};

/* Takes an array for each side of each move. */
class MoveBinder : public Binder
{
    tsr_status bind(const std::vector<tsr_move> &moves, int rank, nb::handle sources,
                    nb::handle targets, Arrays &arrays) override
    {
        if (tsr_status status = arrays.borrow(moves, rank, nb::borrow<nb::sequence>(sources),
                                              nb::borrow<nb::sequence>(targets)))
            return status;
        std::vector<int64_t> kept;
        for (size_t i = 0; i < moves.size(); i++, kept.clear()) {
            keep_strides(moves[i].from, rank, arrays.strides[i].source, kept);
            keep_strides(moves[i].to, rank, arrays.strides[i].target, kept);
            if (tsr_status status = check_strides(strides_, i, kept))
                return blame_move(moves, i, status);
        }
        return TSR_OK;
    }

    std::vector<std::vector<int64_t>> strides_;
};

/* Takes an array for each named tensor of a lowering, or None for a side that has not moved. */
class TensorBinder : public Binder
{
  public:
    TensorBinder(const Lowering &lowering, uintptr_t zeros)
        : described_(lowering), zeros_(reinterpret_cast<const void *>(zeros))
    {
    }

  private:
    tsr_status bind(const std::vector<tsr_move> &moves, int rank, nb::handle sources,
                    nb::handle targets, Arrays &arrays) override
    {
        for (tsr_side side : {TSR_SIDE_SOURCE, TSR_SIDE_TARGET})
            if (nb::handle given = side == TSR_SIDE_SOURCE ? sources : targets; !given.is_none())
                if (tsr_status status = bind_side(side, rank, given, arrays))
                    return status;
        if (!located_) {
            if (tsr_status status = described_.lower(rank, located_))
                return status;
            const tsr_strides *strides = tsr_lowering_strides(located_.get());
            arrays.strides.assign(strides, strides + tsr_lowering_count(located_.get()));
        }
        if (tsr_lowering_count(located_.get()) != moves.size())
            return tsr_fail(TSR_ERR_INVALID, "the plan is not that of the lowering");
        arrays.buffers.resize(moves.size());
        tsr_lowering_fill_buffers(located_.get(), described_.tensors[TSR_SIDE_SOURCE].data(),
                                  described_.tensors[TSR_SIDE_TARGET].data(), zeros_,
                                  arrays.buffers.data());
        return TSR_OK;
    }

    tsr_status bind_side(tsr_side side, int rank, nb::handle given, Arrays &arrays)
    {
        std::vector<tsr_named_tensor> &tensors = described_.tensors[side];
        if (nb::len(given) != tensors.size())
            return tsr_fail(TSR_ERR_INVALID, "there are %zu tensors and %zu arrays", tensors.size(),
                            nb::len(given));
        std::vector<int64_t> kept;
        for (size_t i = 0; i < tensors.size(); i++, kept.clear()) {
            if (tsr_status status = arrays.borrow_named(tensors[i], side, rank, given[i]))
                return status;
            keep_strides(tensors[i].layout, rank, tensors[i].strides, kept);
            if (tsr_status status = check_strides(strides_[side], i, kept))
                return tsr_fail(status, "%s: %s", tensors[i].name, tsr_last_error());
        }
        return TSR_OK;
    }

    Lowering described_; /* Its tensors have the addresses of the last run. */
    std::shared_ptr<const tsr_lowering> located_;
    const void *zeros_;
    std::vector<std::vector<int64_t>> strides_[2];
};

class Executor
{
  public:
    Executor(const Context &context, const Plan &plan, const nb::sequence &sources,
             const nb::sequence &targets, bool in_place, bool independent)
        : Executor(context, plan, std::make_unique<MoveBinder>(), sources, targets, in_place,
                   independent)
    {
    }

    Executor(const Context &context, const Plan &plan, std::unique_ptr<Binder> binder,
             nb::handle sources, nb::handle targets, bool in_place, bool independent)
        : context_(context), plan_(plan), binder_(std::move(binder))
    {
        for (size_t i = 0; i < tsr_plan_move_count(plan.get()); i++)
            moves_.push_back(*tsr_plan_move(plan.get(), i));
        Arrays arrays;
        tsr_status status = borrow(arrays, sources, targets);
        memory_ = arrays.memory;
        tsr_executor_opts opts = TSR_EXECUTOR_OPTS_INIT;
        opts.strides = arrays.strides.data();
        opts.memory = memory_;
        opts.in_place = in_place;
        opts.independent = independent;
        context_->call([&] {
            return status == TSR_OK
                       ? tsr_executor_create(context_->handle, plan.get(), &opts, &handle_)
                       : tsr_reshard_decline(context_->handle, moves_.size(), moves_.data(),
                                             status);
        });
    }

    Executor(const Executor &) = delete;

    ~Executor()
    {
        context_->discard({handle_, nullptr, std::move(running_)});
    }

    void start(nb::handle sources, nb::handle targets, uintptr_t stream, nb::handle keep)
    {
        Arrays arrays;
        arrays.kept = nb::borrow(keep);
        check(borrow(arrays, sources, targets));
        check(check_memory(arrays));
        auto body = [&] {
            tsr_status started = tsr_executor_start(handle_, arrays.buffers.data(),
                                                    reinterpret_cast<void *>(stream));
            if (started != TSR_ERR_INVALID)
                std::swap(running_, arrays);
            return started;
        };
        context_->call(body, &arrays);
    }

    bool test()
    {
        bool done = false;
        settle([&] { return tsr_executor_test(handle_, &done); }, done);
        return done;
    }

    void wait()
    {
        settle([&] { return tsr_executor_wait(handle_); }, true);
    }

    nb::object traffic()
    {
        tsr_traffic traffic = TSR_TRAFFIC_INIT;
        context_->call([&] { return tsr_executor_traffic(handle_, &traffic); });
        return make_traffic(traffic);
    }

    size_t scratch_bytes() const
    {
        return tsr_executor_scratch_bytes(handle_);
    }

  private:
    int rank() const
    {
        return tsr_context_rank(context_->handle);
    }

    tsr_status borrow(Arrays &arrays, nb::handle sources, nb::handle targets)
    {
        tsr_status status = binder_->bind(moves_, rank(), sources, targets, arrays);
        return status == TSR_OK ? context_->check_device(arrays) : status;
    }

    /* Gives the arrays back once `progress` has finished the run. */
    template <typename Progress> void settle(Progress progress, const bool &done)
    {
        Arrays finished;
        context_->call([&] {
            tsr_status status = progress();
            if (status == TSR_OK && done)
                std::swap(running_, finished);
            return status;
        });
    }

    tsr_status check_memory(const Arrays &arrays) const
    {
        if (!arrays.owners.empty() && arrays.memory != memory_)
            return tsr_fail(TSR_ERR_INVALID, "the executor was prepared for %s arrays",
                            memory_ == TSR_MEMORY_CUDA ? "CUDA" : "host");
        return TSR_OK;
    }

    Context context_;
    Plan plan_;
    std::unique_ptr<Binder> binder_;
    std::vector<tsr_move> moves_; /* They borrow from the plan. */
    tsr_memory memory_ = TSR_MEMORY_HOST;
    tsr_executor *handle_ = nullptr;
    Arrays running_;
};

struct LoweredExecutor : Executor {
    LoweredExecutor(const Context &context, const Plan &plan, const Lowering &lowering,
                    const nb::sequence &sources, const nb::sequence &targets, uintptr_t zeros,
                    bool independent)
        : Executor(context, plan, std::make_unique<TensorBinder>(lowering, zeros), sources, targets,
                   false, independent)
    {
    }
};

void start(Executor &executor, const nb::sequence &sources, const nb::sequence &targets,
           uintptr_t stream)
{
    executor.start(sources, targets, stream, nb::handle());
}

void run(Executor &executor, const nb::sequence &sources, const nb::sequence &targets,
         uintptr_t stream)
{
    start(executor, sources, targets, stream);
    executor.wait();
}

} // namespace

void bind_executors(nb::module_ &module)
{
    nb::class_<Executor>(module, "Executor", "A plan prepared for one rank.")
        .def(nb::init<const Context &, const Plan &, const nb::sequence &, const nb::sequence &,
                      bool, bool>(),
             "context"_a, "plan"_a, "sources"_a, "targets"_a, nb::kw_only(), "in_place"_a = false,
             "independent"_a = false,
             "Collective over the meshes. The arrays give the strides and device of every run. "
             "Independent runs, on the host, keep order only with others of the same ranks.")
        .def("start", start, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "Collective. Starts a run, and holds the arrays until it is complete.")
        .def("test", &Executor::test, "Makes progress, and says whether the run is complete.")
        .def("wait", &Executor::wait,
             "Waits until the targets are written and the sources are free.")
        .def("run", run, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "start(), then wait().")
        .def_prop_ro("traffic", &Executor::traffic, "What the current or last run has moved.")
        .def_prop_ro("scratch_bytes", &Executor::scratch_bytes);
    nb::class_<LoweredExecutor, Executor>(module, "LoweredExecutor",
                                          "It takes an array for each tensor of a lowering.")
        .def(nb::init<const Context &, const Plan &, const Lowering &, const nb::sequence &,
                      const nb::sequence &, uintptr_t, bool>(),
             "context"_a, "plan"_a, "lowering"_a, "sources"_a, "targets"_a, nb::kw_only(),
             "zeros"_a = 0, "independent"_a = false,
             "`zeros` is the address of 16 zero bytes on the device.")
        .def("start", &Executor::start, "sources"_a.none(), "targets"_a.none(), nb::kw_only(),
             "stream"_a = 0, "keep"_a = nb::none(),
             "None stands for the arrays of the last run, which `keep` must keep alive.");
}

#include "context.hpp"

namespace
{

class Executor
{
  public:
    Executor(const Context &context, const Plan &plan, const nb::sequence &sources,
             const nb::sequence &targets, bool in_place, bool independent)
        : context_(context), plan_(plan)
    {
        for (size_t i = 0; i < tsr_plan_move_count(plan.get()); i++)
            moves_.push_back(*tsr_plan_move(plan.get(), i));
        Arrays arrays;
        tsr_status status = borrow(arrays, sources, targets);
        if (status == TSR_OK)
            for (size_t i = 0; i < moves_.size(); i++)
                strides_.push_back(strides_that_matter(arrays, i));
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

    void start(const nb::sequence &sources, const nb::sequence &targets, uintptr_t stream)
    {
        Arrays arrays;
        check(borrow(arrays, sources, targets));
        check(check_prepared_for(arrays));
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

    tsr_status borrow(Arrays &arrays, const nb::sequence &sources, const nb::sequence &targets)
    {
        tsr_status status = arrays.borrow(moves_, rank(), sources, targets);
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

    /* A move's strides, without those of dimensions that have one element. */
    std::vector<int64_t> strides_that_matter(const Arrays &arrays, size_t move) const
    {
        std::vector<int64_t> kept;
        auto keep = [&](const tsr_layout *layout, const int64_t *strides) {
            int64_t shape[TSR_MAX_DIMS];
            if (strides && tsr_layout_local_shape(layout, rank(), shape) == TSR_OK)
                for (int dim = 0; dim < tsr_layout_ndim(layout); dim++)
                    if (shape[dim] > 1)
                        kept.push_back(strides[dim]);
        };
        keep(moves_[move].from, arrays.strides[move].source);
        keep(moves_[move].to, arrays.strides[move].target);
        return kept;
    }

    tsr_status check_prepared_for(const Arrays &arrays) const
    {
        if (!arrays.owners.empty() && arrays.memory != memory_)
            return tsr_fail(TSR_ERR_INVALID, "the executor was prepared for %s arrays",
                            memory_ == TSR_MEMORY_CUDA ? "CUDA" : "host");
        for (size_t i = 0; i < moves_.size(); i++)
            if (strides_that_matter(arrays, i) != strides_[i])
                return blame_move(moves_, i,
                                  tsr_fail(TSR_ERR_INVALID, "the strides are not those that the "
                                                            "executor was prepared for"));
        return TSR_OK;
    }

    Context context_;
    Plan plan_;
    std::vector<tsr_move> moves_; /* They borrow from the plan. */
    std::vector<std::vector<int64_t>> strides_;
    tsr_memory memory_ = TSR_MEMORY_HOST;
    tsr_executor *handle_ = nullptr;
    Arrays running_;
};

void run(Executor &executor, const nb::sequence &sources, const nb::sequence &targets,
         uintptr_t stream)
{
    executor.start(sources, targets, stream);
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
        .def("start", &Executor::start, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "Collective. Starts a run, and holds the arrays until it is complete.")
        .def("test", &Executor::test, "Makes progress, and says whether the run is complete.")
        .def("wait", &Executor::wait,
             "Waits until the targets are written and the sources are free.")
        .def("run", run, "sources"_a, "targets"_a, nb::kw_only(), "stream"_a = 0,
             "start(), then wait().")
        .def_prop_ro("traffic", &Executor::traffic, "What the current or last run has moved.")
        .def_prop_ro("scratch_bytes", &Executor::scratch_bytes);
}

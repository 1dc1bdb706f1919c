#include "named.hpp"
#include "prepared.hpp"

namespace
{

/* It takes an array for each of NamedTensors::arrays, or None for a side that has not moved. */
class Sync : public Prepared
{
  public:
    Sync(const Context &context, nb::handle sources, nb::handle targets,
         const nb::sequence &source_arrays, const nb::sequence &target_arrays,
         const std::optional<Mapping> &mapping, size_t scratch_limit, bool on_cuda,
         bool native_reductions, bool independent)
        : Prepared(context), sides_{NamedTensors(sources), NamedTensors(targets)}
    {
        Arrays arrays;
        tsr_status status = borrow(arrays, source_arrays, target_arrays);
        tsr_sync_opts opts = TSR_SYNC_OPTS_INIT;
        opts.mapping = mapping ? mapping->get() : nullptr;
        opts.scratch_limit = scratch_limit;
        opts.memory = memory_ = on_cuda ? TSR_MEMORY_CUDA : TSR_MEMORY_HOST;
        opts.native_reductions = native_reductions;
        opts.independent = independent;
        const auto &from = sides_[TSR_SIDE_SOURCE].tensors;
        const auto &to = sides_[TSR_SIDE_TARGET].tensors;
        context_->call([&] {
            return status == TSR_OK ? tsr_sync_create(context_->handle, from.size(), from.data(),
                                                      to.size(), to.data(), &opts, &handle_)
                                    : tsr_context_decline(context_->handle, status);
        });
    }

    ~Sync() override
    {
        context_->discard({nullptr, nullptr, std::move(running_), handle_});
    }

    size_t scratch_bytes() const
    {
        return tsr_sync_scratch_bytes(handle_);
    }

  private:
    tsr_status bind(Arrays &arrays, nb::handle sources, nb::handle targets) override
    {
        for (tsr_side side : {TSR_SIDE_SOURCE, TSR_SIDE_TARGET})
            if (nb::handle given = side == TSR_SIDE_SOURCE ? sources : targets; !given.is_none())
                if (tsr_status status = bind_side(side, given, arrays))
                    return status;
        return TSR_OK;
    }

    tsr_status bind_side(tsr_side side, nb::handle given, Arrays &arrays)
    {
        const std::vector<tsr_named_tensor *> &tensors = sides_[side].arrays;
        if (nb::len(given) != tensors.size())
            return tsr_fail(TSR_ERR_INVALID, "there are %zu tensors and %zu arrays", tensors.size(),
                            nb::len(given));
        for (size_t i = 0; i < tensors.size(); i++) {
            tsr_named_tensor &tensor = *tensors[i];
            if (tsr_status status = arrays.borrow_named(tensor, side, rank(), given[i]))
                return status;
            if (tsr_status status = strides_[side].check(i, tensor.layout, rank(), tensor.strides))
                return tsr_fail(status, "%s: %s", tensor.name, tsr_last_error());
        }
        return TSR_OK;
    }

    tsr_status call_start(const Arrays &, void *stream) override
    {
        return tsr_sync_start(handle_, sides_[TSR_SIDE_SOURCE].tensors.data(),
                              sides_[TSR_SIDE_TARGET].tensors.data(), stream);
    }

    tsr_status call_test(bool *done) override
    {
        return tsr_sync_test(handle_, done);
    }

    tsr_status call_wait() override
    {
        return tsr_sync_wait(handle_);
    }

    tsr_status call_traffic(tsr_traffic *traffic) override
    {
        return tsr_sync_traffic(handle_, traffic);
    }

    NamedTensors sides_[2]; /* Their tensors have the addresses of the last run. */
    StrideCheck strides_[2];
    tsr_sync *handle_ = nullptr;
};

void decline_sync(const Context &context, const std::string &reason)
{
    context->call([&] {
        (void)tsr_context_decline(context->handle, tsr_fail(TSR_ERR_INVALID, "%s", reason.c_str()));
        return TSR_OK;
    });
}

Plan plan_sync(nb::handle sources, nb::handle targets, const std::optional<Mapping> &mapping,
               size_t scratch_limit, const std::vector<int> &nodes, bool native_reductions)
{
    const NamedTensors from(sources);
    const NamedTensors to(targets);
    tsr_plan_opts opts = TSR_PLAN_OPTS_INIT;
    opts.scratch_limit = scratch_limit;
    opts.nodes = nodes.empty() ? nullptr : nodes.data();
    opts.nodes_length = int32_t(nodes.size());
    opts.native_reductions = native_reductions;
    return {handle_of(tsr_plan_destroy, [&](tsr_plan **out) {
        WithoutGil unlocked;
        return tsr_sync_plan(mapping ? mapping->get() : nullptr, from.tensors.size(),
                             from.tensors.data(), to.tensors.size(), to.tensors.data(), &opts, out);
    })};
}

tsr_scheme read_scheme(const char *text)
{
    tsr_scheme scheme;
    check(tsr_scheme_from_text(text, &scheme));
    return scheme;
}

std::string scheme_text(const char *text)
{
    const tsr_scheme scheme = read_scheme(text);
    return text_of(tsr_scheme_to_text, &scheme);
}

nb::tuple weight_shape(const char *text, std::vector<int64_t> shape)
{
    const tsr_scheme scheme = read_scheme(text);
    check(tsr_scheme_weight_shape(&scheme, int(shape.size()), shape.data(), shape.data()));
    return tuple_from(shape.size(), shape.data());
}

nb::tuple scheme_layouts(const char *text, const Layout &weight)
{
    const tsr_scheme scheme = read_scheme(text);
    tsr_scheme_tensor parts[2];
    check(tsr_scheme_layouts(&scheme, weight.get(), &parts[0], &parts[1]));
    const Layout layouts[] = {{{parts[0].layout, tsr_layout_destroy}},
                              {{parts[1].layout, tsr_layout_destroy}}};
    return tuple_of(
        2, [&](size_t i) { return nb::make_tuple(layouts[i], tsr_dtype_name(parts[i].dtype)); });
}

} // namespace

void bind_syncs(nb::module_ &module)
{
    nb::class_<Sync>(module, "Sync",
                     "Named targets filled from named sources, prepared for one rank.")
        .def(nb::init<const Context &, nb::handle, nb::handle, const nb::sequence &,
                      const nb::sequence &, const std::optional<Mapping> &, size_t, bool, bool,
                      bool>(),
             "context"_a, "sources"_a, "targets"_a, "source_arrays"_a, "target_arrays"_a,
             nb::kw_only(), "mapping"_a = nb::none(), "scratch_limit"_a = 0, "on_cuda"_a = false,
             "native_reductions"_a = false, "independent"_a = false,
             "Collective over the context. The arrays give the strides of every run.")
        .def_static("decline", decline_sync, "context"_a, "reason"_a)
        .def("start", &Sync::start, "sources"_a.none(), "targets"_a.none(), nb::kw_only(),
             "stream"_a = 0, "keep"_a = nb::none(),
             "None stands for the arrays of the last run, which `keep` must keep alive.")
        .def("test", &Sync::test)
        .def("wait", &Sync::wait)
        .def_prop_ro("traffic", &Sync::traffic)
        .def_prop_ro("scratch_bytes", &Sync::scratch_bytes);
    module.def("plan_sync", plan_sync, "sources"_a, "targets"_a, nb::kw_only(),
               "mapping"_a = nb::none(), "scratch_limit"_a = 0, "nodes"_a = nb::tuple(),
               "native_reductions"_a = false,
               "Local. Checks the tensors as a Sync does, and plans its moves.");
    module.def("scheme_text", scheme_text, "scheme"_a, "Equal schemes have equal texts.");
    module.def("weight_shape", weight_shape, "scheme"_a, "values_shape"_a);
    module.def("scheme_layouts", scheme_layouts, "scheme"_a, "weight"_a,
               "The layout and dtype of the values, and of the scales.");
}

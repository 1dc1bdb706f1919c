#include "context.hpp"

namespace
{

/* Python's list of entries, as tessera.torch makes them, with this rank's arrays borrowed. */
struct Entries {
    /* Gives a status, since a rank that fails here has still to tell the others. */
    tsr_status borrow(const Context &context, const nb::sequence &given, tsr_side side)
    {
        int rank = tsr_context_rank(context->handle);
        for (nb::handle entry : given) {
            nb::tuple fields(entry); /* Name, layout, dtype, array, is_cuda, is_extra, tied_to. */
            owners.append(fields);
            tsr_named_tensor &tensor = tensors.emplace_back();
            tensor.name = nb::cast<const char *>(fields[0]);
            tensor.layout = nb::cast<const Layout &>(fields[1]).get();
            tensor.dtype = read_dtype(fields[2]);
            bool is_cuda = nb::cast<bool>(fields[4]);
            traits.push_back({is_cuda ? TSR_MEMORY_CUDA : TSR_MEMORY_HOST,
                              nb::cast<bool>(fields[5]),
                              fields[6].is_none() ? nullptr : nb::cast<const char *>(fields[6])});
            Arrays &arrays = is_cuda ? device : host;
            if (tsr_status status = arrays.borrow_named(tensor, side, rank, fields[3]))
                return status;
        }
        return context->check_device(device);
    }

    nb::list owners; /* Of the names and the layouts. */
    std::vector<tsr_named_tensor> tensors;
    std::vector<tsr_tensor_traits> traits;
    Arrays host;
    Arrays device;
};

/* Calls `body` with the entries, or declines if this rank's arrays do not fit them. */
template <typename Body>
void call_with(const Context &context, const nb::sequence &given, tsr_side side, Body body)
{
    Entries entries;
    tsr_status status = entries.borrow(context, given, side);
    auto call = [&] {
        return status == TSR_OK ? body(entries) : tsr_checkpoint_decline(context->handle, status);
    };
    context->call(call, &entries.host);
}

struct Checkpoint : std::shared_ptr<const tsr_checkpoint> {
};

void open_checkpoint(Checkpoint *self, const nb::bytes &path, bool verify)
{
    tsr_checkpoint_opts opts = TSR_CHECKPOINT_OPTS_INIT;
    opts.no_verify = !verify;
    auto open = [&, text = path.c_str()](tsr_checkpoint **out) {
        WithoutGil unlocked;
        return tsr_checkpoint_open(text, &opts, out);
    };
    new (self) Checkpoint{handle_of(tsr_checkpoint_close, open)};
}

nb::tuple stored_tensors(const Checkpoint &checkpoint)
{
    return tuple_of(tsr_checkpoint_tensor_count(checkpoint.get()), [&](size_t i) {
        const tsr_stored_tensor &stored = *tsr_checkpoint_tensor(checkpoint.get(), i);
        const tsr_tensor_info &info = stored.info;
        return nb::make_tuple(info.name, info.dtype ? tsr_dtype_name(info.dtype) : nullptr,
                              tuple_from(info.ndim, info.shape), stored.is_extra != 0,
                              stored.tied_to);
    });
}

void load(const Checkpoint &checkpoint, const Context &context, const nb::sequence &given,
          const std::optional<Mapping> &mapping, uintptr_t stream, size_t scratch_limit)
{
    tsr_load_opts opts = TSR_LOAD_OPTS_INIT;
    opts.mapping = mapping ? mapping->get() : nullptr;
    opts.stream = reinterpret_cast<void *>(stream);
    opts.scratch_limit = scratch_limit;
    call_with(context, given, TSR_SIDE_TARGET, [&](const Entries &entries) {
        opts.traits = entries.traits.data();
        return tsr_checkpoint_load(context->handle, checkpoint.get(), entries.tensors.size(),
                                   entries.tensors.data(), &opts);
    });
}

/* One that has not been started in the background is complete once it is made. */
class Save
{
  public:
    Save(const Context &context, const nb::bytes &folder, const nb::sequence &given,
         const std::optional<Mapping> &mapping, uintptr_t stream, size_t scratch_limit,
         uint64_t max_file_bytes, const std::optional<std::string> &values, nb::handle dtype,
         bool background)
        : context_(context)
    {
        tsr_save_opts opts = TSR_SAVE_OPTS_INIT;
        opts.mapping = mapping ? mapping->get() : nullptr;
        opts.stream = reinterpret_cast<void *>(stream);
        opts.scratch_limit = scratch_limit;
        opts.max_file_bytes = max_file_bytes;
        opts.values = values ? values->c_str() : nullptr;
        opts.dtype = dtype.is_none() ? TSR_DTYPE_NONE : read_dtype(dtype);
        const char *path = folder.c_str();
        call_with(context, given, TSR_SIDE_SOURCE, [&](const Entries &entries) {
            const auto &tensors = entries.tensors;
            opts.traits = entries.traits.data();
            if (!background)
                return tsr_checkpoint_save(context->handle, path, tensors.size(), tensors.data(),
                                           &opts);
            tsr_save *save = nullptr;
            tsr_status status =
                tsr_save_start(context->handle, path, tensors.size(), tensors.data(), &opts, &save);
            handle_.reset(save, destroy);
            return status;
        });
    }

    bool is_written() const
    {
        return !handle_ || tsr_save_is_written(handle_.get());
    }

    void wait()
    {
        if (std::shared_ptr<tsr_save> save = handle_) /* Another thread may close it meanwhile. */
            context_->call([&] { return tsr_save_wait(save.get()); });
    }

    void close()
    {
        std::shared_ptr<tsr_save> save = std::move(handle_);
    }

  private:
    static void destroy(tsr_save *save)
    {
        WithoutGil unlocked;
        tsr_save_destroy(save);
    }

    Context context_;
    std::shared_ptr<tsr_save> handle_;
};

} // namespace

void bind_checkpoints(nb::module_ &module)
{
    nb::class_<Checkpoint>(module, "Checkpoint", "The headers of a safetensors folder or file.")
        .def("__init__", open_checkpoint, "path"_a, "verify"_a)
        .def_prop_ro("tensors", stored_tensors,
                     "Of each, the name, dtype and shape, whether it is extra, and its tie.")
        .def_prop_ro("values", [](const Checkpoint &c) { return tsr_checkpoint_values(c.get()); })
        .def("load", load, "context"_a, "entries"_a, nb::kw_only(), "mapping"_a.none(), "stream"_a,
             "scratch_limit"_a, "Collective over the context.");
    nb::class_<Save>(module, "Save", "Making one is collective over the context.")
        .def(nb::init<const Context &, const nb::bytes &, const nb::sequence &,
                      const std::optional<Mapping> &, uintptr_t, size_t, uint64_t,
                      const std::optional<std::string> &, nb::handle, bool>(),
             "context"_a, "folder"_a, "entries"_a, nb::kw_only(), "mapping"_a.none(), "stream"_a,
             "scratch_limit"_a, "max_file_bytes"_a, "values"_a.none(), "dtype"_a.none(),
             "background"_a)
        .def_prop_ro("is_written", &Save::is_written)
        .def("wait", &Save::wait, "Collective over the context.")
        .def("close", &Save::close, "Waits for this rank's thread alone.");
}

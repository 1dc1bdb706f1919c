#include "context.hpp"
#include "named.hpp"

namespace
{

/* Python's entries, with this rank's arrays borrowed. They are a list as NamedTensors takes it, and
 * one that has for each tensor its arrays, is_cuda, is_extra and tied_to. */
struct Entries {
    explicit Entries(const nb::sequence &given) : named(nb::object(given[0]))
    {
    }

    /* Gives a status, since a rank that fails here has still to tell the others. */
    tsr_status borrow(const Context &context, const nb::sequence &given, tsr_side side)
    {
        int rank = tsr_context_rank(context->handle);
        size_t next = 0;
        for (nb::handle entry : nb::object(given[1])) {
            nb::tuple fields(entry);
            owners.append(fields);
            bool is_cuda = nb::cast<bool>(fields[1]);
            traits.push_back({is_cuda ? TSR_MEMORY_CUDA : TSR_MEMORY_HOST,
                              nb::cast<bool>(fields[2]),
                              fields[3].is_none() ? nullptr : nb::cast<const char *>(fields[3])});
            Arrays &arrays = is_cuda ? device : host;
            for (nb::handle array : nb::object(fields[0]))
                if (tsr_status status =
                        arrays.borrow_named(*named.arrays.at(next++), side, rank, array))
                    return status;
        }
        return context->check_device(device);
    }

    NamedTensors named;
    nb::list owners; /* Of the tied names. */
    std::vector<tsr_tensor_traits> traits;
    Arrays host;
    Arrays device;
};

/* Calls `body` with the entries, or declines if this rank's arrays do not fit them. */
template <typename Body>
void call_with(const Context &context, const nb::sequence &given, tsr_side side, Body body)
{
    Entries entries(given);
    tsr_status status = entries.borrow(context, given, side);
    auto call = [&] {
        return status == TSR_OK ? body(entries) : tsr_context_decline(context->handle, status);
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

nb::object describe(const tsr_stored_weight *weight)
{
    if (!weight)
        return nb::none();
    const tsr_tensor_info &info = weight->info;
    const char *refusal = weight->refusal ? weight->refusal : "";
    /* A message may have been cut inside a character. */
    return nb::make_tuple(info.name, tuple_from(info.ndim, info.shape),
                          nb::bytes(refusal).attr("decode")("utf-8", "replace"));
}

std::string config_with(const Checkpoint &checkpoint, const char *config)
{
    char *text = nullptr;
    check(tsr_checkpoint_config(checkpoint.get(), config, &text));
    return std::unique_ptr<char, decltype(&tsr_text_free)>(text, tsr_text_free).get();
}

nb::tuple stored_tensors(const Checkpoint &checkpoint)
{
    return tuple_of(tsr_checkpoint_tensor_count(checkpoint.get()), [&](size_t i) {
        const tsr_stored_tensor &stored = *tsr_checkpoint_tensor(checkpoint.get(), i);
        const tsr_tensor_info &info = stored.info;
        return nb::make_tuple(info.name, info.dtype ? tsr_dtype_name(info.dtype) : nullptr,
                              tuple_from(info.ndim, info.shape), stored.is_extra != 0,
                              stored.tied_to, describe(stored.weight));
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
        return tsr_checkpoint_load(context->handle, checkpoint.get(), entries.named.tensors.size(),
                                   entries.named.tensors.data(), &opts);
    });
}

/* One that has not been started in the background is complete once it is made. */
class Save
{
  public:
    Save(const Context &context, const nb::bytes &folder, const nb::sequence &given,
         const std::optional<Mapping> &mapping, uintptr_t stream, size_t scratch_limit,
         uint64_t max_file_bytes, const std::optional<std::string> &values, nb::handle dtype,
         const std::optional<std::string> &quantize, const std::optional<std::string> &unquantized,
         bool background)
        : context_(context)
    {
        tsr_save_opts opts = TSR_SAVE_OPTS_INIT;
        opts.mapping = mapping ? mapping->get() : nullptr;
        opts.stream = reinterpret_cast<void *>(stream);
        opts.scratch_limit = scratch_limit;
        opts.max_file_bytes = max_file_bytes;
        opts.extra_text = values ? values->c_str() : nullptr;
        opts.dtype = dtype.is_none() ? TSR_DTYPE_NONE : read_dtype(dtype);
        opts.unquantized = unquantized ? unquantized->c_str() : nullptr;
        if (quantize)
            check(tsr_scheme_from_text(quantize->c_str(), &opts.quantize));
        const char *path = folder.c_str();
        call_with(context, given, TSR_SIDE_SOURCE, [&](const Entries &entries) {
            const auto &tensors = entries.named.tensors;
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

    bool test() const
    {
        bool done = true;
        if (handle_)
            check(tsr_save_test(handle_.get(), &done));
        return done;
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
                     "Of each, the name, dtype and shape, whether it is extra, its tie, and "
                     "the name, shape and refusal of the weight whose values it is.")
        .def("config", config_with, "config"_a)
        .def_prop_ro("values",
                     [](const Checkpoint &c) { return tsr_checkpoint_extra_text(c.get()); })
        .def("load", load, "context"_a, "entries"_a, nb::kw_only(), "mapping"_a.none(), "stream"_a,
             "scratch_limit"_a, "Collective over the context.");
    nb::class_<Save>(module, "Save", "Making one is collective over the context.")
        .def(nb::init<const Context &, const nb::bytes &, const nb::sequence &,
                      const std::optional<Mapping> &, uintptr_t, size_t, uint64_t,
                      const std::optional<std::string> &, nb::handle,
                      const std::optional<std::string> &, const std::optional<std::string> &,
                      bool>(),
             "context"_a, "folder"_a, "entries"_a, nb::kw_only(), "mapping"_a.none(), "stream"_a,
             "scratch_limit"_a, "max_file_bytes"_a, "values"_a.none(), "dtype"_a.none(),
             "quantize"_a.none(), "unquantized"_a.none(), "background"_a)
        .def("test", &Save::test)
        .def("wait", &Save::wait, "Collective over the context.")
        .def("close", &Save::close, "Waits for this rank's thread alone.");
}

#include "progress_thread.hpp"

#include <sys/mman.h>

nb::object make_error(tsr_status status)
{
    std::string text = tsr_last_error();
    /* A long message may have been cut in the middle of a character. */
    nb::object message = nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
    return nb::module_::import_("tessera._errors")
        .attr("BY_STATUS")[nb::int_(int(status))](message);
}

void raise_error(nb::handle error)
{
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error();
}

/* Writing fresh memory costs far more in faults on small pages than in copying. */
static void advise_huge_pages(uintptr_t address, size_t bytes)
{
    const uintptr_t page = 2 << 20;
    uintptr_t begin = (address + page - 1) / page * page;
    uintptr_t end = (address + bytes) / page * page;
    if (begin < end)
        (void)madvise(reinterpret_cast<void *>(begin), end - begin, MADV_HUGEPAGE);
}

NB_MODULE(_core, module)
{
    nb::set_leak_warnings(false); /* A failed transport keeps its objects on purpose. */
    module.attr("__version__") = TESSERA_VERSION;
    module.attr("NOTICE_BYTES") = TSR_NOTICE_BYTES;
    module.def("advise_huge_pages", advise_huge_pages, "address"_a, "nbytes"_a);
    bind_meshes(module);
    bind_placements(module);
    bind_layouts(module);
    bind_plans(module);
    bind_graphs(module);
    bind_fingerprints(module);
    bind_mappings(module);
    bind_progress_threads(module);
    bind_contexts(module);
    bind_executors(module);
    bind_syncs(module);
    bind_checkpoints(module);
}

/* Algorithms and selectors that are written in Python, schedules and tunings. */
#include "request.hpp"

#include <nanobind/stl/pair.h>

namespace
{

nb::object describe_call(const tsr_call &call)
{
    const size_t size = size_t(call.size);
    return make_record(
        "Call", "collective"_a = tsr_collective_name(call.collective),
        "dtype"_a = tsr_dtype_name(call.dtype), "op"_a = tsr_op_name(call.op),
        "device"_a = call.memory == TSR_MEMORY_CUDA ? "cuda" : "cpu", "rank"_a = call.rank,
        "size"_a = call.size, "root"_a = call.root, "nodes"_a = tuple_from(size, call.nodes),
        "blocks"_a = tuple_from(size + 1, call.blocks),
        "receive_blocks"_a = tuple_from(size + 1, call.receive_blocks), "nbytes"_a = call.bytes,
        "uneven"_a = call.uneven, "reproducible"_a = call.reproducible);
}

tsr_collective read_collective(const std::string &name)
{
    tsr_collective collective;
    check(tsr_collective_from_text(name.c_str(), &collective));
    return collective;
}

template <typename Value> Value read_field(nb::handle record, const char *name)
{
    nb::object given = record.attr(name);
    Value value{};
    if (!nb::try_cast(given, value))
        check(tsr_fail(TSR_ERR_INVALID, "the %s of %s cannot be %s", name,
                       nb::inst_name(record).c_str(), nb::repr(given).c_str()));
    return value;
}

tsr_place read_place(nb::handle given)
{
    const char *const areas[] = {"input", "output", "scratch", "rank"};
    std::pair<std::string, int64_t> place;
    if (nb::try_cast(given, place))
        for (int area = TSR_AREA_INPUT; area <= TSR_AREA_PEER; area++)
            if (place.first == areas[area])
                return {static_cast<tsr_area>(area), place.second};
    check(tsr_fail(TSR_ERR_INVALID, "%s is not a place: input, output, scratch or rank, and an int",
                   nb::repr(given).c_str()));
    return {};
}

void add_python_step(tsr_steps *steps, nb::handle step)
{
    nb::module_ records = nb::module_::import_("tessera._records");
    const bool copies = nb::isinstance(step, records.attr("Copy"));
    if (!copies && !nb::isinstance(step, records.attr("Reduce")))
        check(tsr_fail(TSR_ERR_INVALID, "a round has %s, which is no Copy or Reduce",
                       nb::repr(step).c_str()));
    const tsr_place target = read_place(step.attr("target"));
    const int64_t length = read_field<int64_t>(step, "length");
    if (copies)
        return tsr_steps_copy(steps, read_place(step.attr("source")), target, length);
    std::vector<tsr_place> terms;
    for (nb::handle term : nb::object(step.attr("terms")))
        terms.push_back(read_place(term));
    tsr_steps_reduce(steps, int(terms.size()), terms.data(), target, length);
}

/* A Python callable that the library calls on a caller's thread. */
struct Callback {
    /* No exception may unwind through the library, so it is kept as the cause of the call's. */
    template <typename Body> tsr_status guard(Body body) noexcept
    {
        WithGil locked;
        try {
            body();
            return TSR_OK;
        } catch (const nb::python_error &error) {
            *cause = nb::borrow(error.value());
            nb::object repr = nb::steal(PyObject_Repr(cause->ptr()));
            const char *utf8 = repr ? PyUnicode_AsUTF8AndSize(repr.ptr(), nullptr) : nullptr;
            PyErr_Clear();
            return tsr_fail(TSR_ERR_INVALID, "%s raised %s", name.c_str(),
                            utf8 ? utf8 : "an exception");
        } catch (const std::exception &error) {
            return tsr_fail(TSR_ERR_INVALID, "%s failed: %s", name.c_str(), error.what());
        }
    }

    nb::object object;
    nb::object *cause;
    std::string name;
    std::string text = {}; /* A selector's last answer, or an algorithm's failure to answer. */
};

/* It cannot fail, so it accepts a call about which it raised, and the steps then fail. */
bool python_accepts(void *user, const tsr_call *call)
{
    Callback &algorithm = *static_cast<Callback *>(user);
    bool accepted = true;
    tsr_status status = algorithm.guard([&] {
        accepted = bool(nb::bool_(algorithm.object.attr("accepts")(describe_call(*call))));
    });
    algorithm.text = status == TSR_OK ? "" : tsr_last_error();
    return accepted;
}

tsr_status list_python_steps(void *user, const tsr_call *call, tsr_steps *steps)
{
    Callback &algorithm = *static_cast<Callback *>(user);
    if (!algorithm.text.empty())
        return tsr_fail(TSR_ERR_INVALID, "%s", algorithm.text.c_str());
    return algorithm.guard([&] {
        for (nb::handle round : algorithm.object.attr("rounds")(describe_call(*call))) {
            for (nb::handle step : round)
                add_python_step(steps, step);
            tsr_steps_next_round(steps);
        }
    });
}

/* It cannot fail either, except by an answer that names no algorithm. */
const char *select_in_python(void *user, const tsr_call *call)
{
    Callback &selector = *static_cast<Callback *>(user);
    bool answered = true;
    tsr_status status = selector.guard([&] {
        nb::object answer = selector.object(describe_call(*call));
        answered = !answer.is_none();
        if (answered && !nb::try_cast(answer, selector.text))
            nb::raise_type_error("a selector returns a name or None, not %s",
                                 nb::repr(answer).c_str());
    });
    if (status != TSR_OK)
        selector.text = tsr_last_error();
    return answered ? selector.text.c_str() : nullptr;
}

/* A tessera.Algorithm, read. */
struct PythonAlgorithm {
    PythonAlgorithm(nb::handle given, nb::object *cause) : callback{nb::borrow(given), cause, ""}
    {
        if (!nb::isinstance(given, nb::module_::import_("tessera._records").attr("Algorithm")))
            nb::raise_type_error("%s is not a tessera.Algorithm", nb::repr(given).c_str());
        name = read_field<std::string>(given, "name");
        callback.name = "algorithm \"" + name + "\"";
        value.name = name.c_str();
        value.collective = read_collective(read_field<std::string>(given, "collective"));
        value.regroups = read_field<bool>(given, "regroups");
        value.min_bytes = read_field<uint64_t>(given, "min_bytes");
        value.max_bytes = read_field<uint64_t>(given, "max_bytes");
        value.accepts = given.attr("accepts").is_none() ? nullptr : python_accepts;
        value.list_steps = list_python_steps;
        value.user = &callback;
    }
    PythonAlgorithm(const PythonAlgorithm &) = delete;

    Callback callback;
    std::string name;
    tsr_algorithm value = TSR_ALGORITHM_INIT;
};

void add_algorithm(const Context &context, nb::handle given)
{
    auto algorithm = std::make_shared<PythonAlgorithm>(given, &context->transport.error);
    Retained::of(*context).callbacks.push_back(algorithm);
    context->call([&] { return tsr_context_add_algorithm(context->handle, &algorithm->value); });
}

void check_algorithm(nb::handle given, int size, int64_t count,
                     const std::optional<std::vector<int>> &nodes, int root)
{
    nb::object cause;
    PythonAlgorithm algorithm(given, &cause);
    if (nodes && nodes->size() != size_t(size))
        check(tsr_fail(TSR_ERR_INVALID, "there are %zu nodes for %d ranks", nodes->size(), size));
    tsr_status status;
    {
        WithoutGil unlocked;
        status = tsr_algorithm_check(&algorithm.value, size, nodes ? nodes->data() : nullptr, count,
                                     root);
    }
    if (status == TSR_OK)
        return;
    if (cause && !nb::isinstance(cause, PyExc_Exception))
        raise_error(cause);
    nb::object error = make_error(status);
    if (cause)
        error.attr("__cause__") = cause;
    raise_error(error);
}

void set_selector(const Context &context, const std::optional<nb::callable> &given)
{
    std::shared_ptr<Callback> selector;
    if (given) {
        selector.reset(new Callback{*given, &context->transport.error, "the selector"});
        Retained::of(*context).callbacks.push_back(selector);
    }
    context->call([&] {
        return tsr_context_set_selector(context->handle, selector ? select_in_python : nullptr,
                                        selector.get());
    });
}

nb::tuple list_algorithms(const Context &context, const std::string &collective_name)
{
    const tsr_collective collective = read_collective(collective_name);
    std::vector<std::string> names;
    context->call([&] {
        while (const tsr_algorithm *algorithm =
                   tsr_context_algorithm(context->handle, collective, int(names.size())))
            names.emplace_back(algorithm->name);
        return TSR_OK;
    });
    return tuple_from(names.size(), names.data());
}

template <tsr_status (*read)(tsr_context *, const char *)>
void read_into_context(const Context &context, nb::handle path)
{
    const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
    const std::string text(encoded.c_str(), encoded.size());
    if (text.find('\0') != std::string::npos)
        check(tsr_fail(TSR_ERR_INVALID, "the path has a null character"));
    context->call([&] { return read(context->handle, text.c_str()); });
}

} // namespace

void bind_algorithms(nb::module_ &module, nb::class_<Context> &contexts)
{
    module.def("check_algorithm", check_algorithm, "algorithm"_a, "size"_a, "count"_a,
               "nodes"_a.none(), "root"_a);
    contexts
        .def("algorithms", list_algorithms, "collective"_a,
             "The names of a collective's built-in algorithms, then of the added ones.")
        .def("add_algorithm", add_algorithm, "algorithm"_a,
             "All ranks add it, between the same two collectives.")
        .def("add_schedule", read_into_context<tsr_context_add_schedule>, "path"_a,
             "Likewise adds the algorithm in a JSON schedule, once it is proved right.")
        .def(
            "set_selector", set_selector, "selector"_a.none(),
            "Likewise sets a function from a Call to an algorithm's name, or to None for Tessera's "
            "choice. Its answer is remembered, and must not depend on the rank.")
        .def("load_tuning", read_into_context<tsr_context_load_tuning>, "path"_a,
             "Collective over all ranks. Loads what tune() or `tessera tune` saved; rank 0 reads.");
}

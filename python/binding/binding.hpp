/* What the parts of the extension share: errors, text and the immutable handles. */
#ifndef TESSERA_PYTHON_BINDING_HPP
#define TESSERA_PYTHON_BINDING_HPP

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tessera/tessera.h>

#include "gil.hpp"

namespace nb = nanobind;
using namespace nb::literals;

/* The exception of tessera._errors for a status, with this thread's last message. */
nb::object make_error(tsr_status status);

[[noreturn]] void raise_error(nb::handle error);

inline void check(tsr_status status)
{
    if (status != TSR_OK)
        raise_error(make_error(status));
}

/* Calls a function whose last parameter receives a string. */
template <typename Function, typename... Arguments>
std::string text_of(Function function, Arguments... arguments)
{
    char *text = nullptr;
    check(function(arguments..., &text));
    return std::unique_ptr<char, void (*)(char *)>(text, tsr_text_free).get();
}

/* Calls a function whose last parameter receives a handle. */
template <typename Handle, typename Function, typename... Arguments>
std::shared_ptr<const Handle> handle_of(void (*destroy)(Handle *), Function function,
                                        Arguments... arguments)
{
    Handle *handle = nullptr;
    check(function(arguments..., &handle));
    return std::shared_ptr<Handle>(handle, destroy);
}

template <typename Item> nb::tuple tuple_of(size_t count, Item item_at)
{
    nb::list items;
    for (size_t i = 0; i < count; i++)
        items.append(item_at(i));
    return nb::tuple(items);
}

template <typename Value> nb::tuple tuple_from(size_t count, const Value *values)
{
    return tuple_of(count, [values](size_t i) { return values[i]; });
}

/* An instance of a class of tessera._records. */
template <typename... Fields> nb::object make_record(const char *type, Fields &&...fields)
{
    return nb::module_::import_("tessera._records").attr(type)(std::forward<Fields>(fields)...);
}

inline nb::object make_traffic(const tsr_traffic &traffic)
{
    return make_record("Traffic", "recv_bytes"_a = traffic.recv_bytes,
                       "send_bytes"_a = traffic.send_bytes, "recv_pieces"_a = traffic.recv_pieces,
                       "send_pieces"_a = traffic.send_pieces);
}

inline std::vector<const char *> c_strings(const std::vector<std::string> &strings)
{
    std::vector<const char *> pointers;
    for (const std::string &text : strings)
        pointers.push_back(text.c_str());
    return pointers;
}

struct Mesh : std::shared_ptr<const tsr_mesh> {
};

struct Layout : std::shared_ptr<const tsr_layout> {
};

struct Plan : std::shared_ptr<const tsr_plan> {
};

struct Mapping : std::shared_ptr<const tsr_mapping> {
};

struct Move {
    Layout source;
    Layout target;
    tsr_dtype dtype;
    tsr_dtype to_dtype;
    std::optional<std::string> name;
};

/* The C descriptions of Python's moves. They borrow from `owners`, so another thread may change
 * the caller's list meanwhile. */
struct Moves {
    explicit Moves(nb::handle moves);

    nb::tuple owners;
    std::vector<tsr_move> views;
};

/* A name, a framework's dtype, or a scalar type such as numpy.float32. Python's own `float` and
 * `int` are refused, since frameworks differ on their sizes. */
tsr_dtype read_dtype(nb::handle given);

/* The result borrows `order`. */
tsr_layout_opts read_layout_options(const Mesh &mesh, const std::optional<std::vector<int>> &order,
                                    const std::string &split);

void bind_meshes(nb::module_ &module);
void bind_placements(nb::module_ &module);
void bind_layouts(nb::module_ &module);
void bind_plans(nb::module_ &module);
void bind_graphs(nb::module_ &module);
void bind_fingerprints(nb::module_ &module);
void bind_mappings(nb::module_ &module);
void bind_contexts(nb::module_ &module);
void bind_executors(nb::module_ &module);
void bind_syncs(nb::module_ &module);
void bind_checkpoints(nb::module_ &module);

#endif

#include <algorithm>

#include <nanobind/stl/map.h>

#include "placement.hpp"

namespace
{

using Shape = std::vector<int64_t>;

tsr_split read_split(const std::string &text)
{
    tsr_split split = TSR_SPLIT_CHUNK;
    check(tsr_split_from_text(text.c_str(), &split));
    return split;
}

void init_layout(Layout *self, const Mesh &mesh, const Shape &shape, nb::handle given,
                 const std::optional<std::vector<int>> &order, const std::string &split)
{
    tsr_layout_opts opts = read_layout_options(mesh, order, split);
    std::vector<Placement> placements = read_placements(given);
    std::vector<tsr_placement> views;
    for (const Placement &placement : placements)
        views.push_back(placement.view());
    new (self)
        Layout{handle_of(tsr_layout_destroy, tsr_layout_create, mesh.get(), int(shape.size()),
                         shape.data(), int(views.size()), views.data(), &opts)};
}

Layout from_partition_spec(const Mesh &mesh, const Shape &shape, const nb::iterable &spec,
                           const std::string &split)
{
    if (nb::isinstance<nb::str>(spec))
        nb::raise_type_error("the spec is a string, not a sequence with an entry per dimension");
    std::vector<std::string> entries;
    for (nb::handle axes : spec)
        entries.emplace_back(axes.is_none() ? ""
                             : nb::isinstance<nb::str>(axes)
                                 ? nb::str(axes).c_str()
                                 : nb::str(nb::str(",").attr("join")(axes)).c_str());
    return {handle_of(tsr_layout_destroy, tsr_layout_from_partition_spec, mesh.get(),
                      int(shape.size()), shape.data(), int(entries.size()),
                      c_strings(entries).data(), read_split(split))};
}

/* One entry of a dims mapping: an axis, -1 for none, or a list of axes. */
std::vector<int> read_axes(nb::handle entry)
{
    int axis = 0;
    std::vector<int> axes;
    if (nb::try_cast(entry, axis))
        return axis == -1 ? axes : std::vector<int>{axis};
    if (!nb::try_cast(entry, axes) || axes.size() > TSR_MAX_AXES)
        check(tsr_fail(TSR_ERR_INVALID, "%s is neither an axis nor a list of at most %d",
                       nb::repr(entry).c_str(), TSR_MAX_AXES));
    return axes;
}

Layout from_dims_mapping(const Mesh &mesh, const Shape &shape, const nb::sequence &dims_mapping,
                         const std::optional<std::map<int, std::string>> &partial,
                         const std::string &split)
{
    if (nb::len(dims_mapping) != shape.size())
        check(tsr_fail(TSR_ERR_INVALID, "the mapping has %zu entries for %zu dimensions",
                       nb::len(dims_mapping), shape.size()));
    tsr_dims_mapping mapping = {};
    for (size_t dim = 0; dim < shape.size() && dim < TSR_MAX_DIMS; dim++)
        for (int axis : read_axes(dims_mapping[dim]))
            mapping.axes[dim][mapping.axis_count[dim]++] = axis;
    for (const auto &[axis, op] : partial.value_or(std::map<int, std::string>())) {
        if (axis < 0 || axis >= tsr_mesh_axis_count(mesh.get()))
            check(tsr_fail(TSR_ERR_INVALID, "the mesh has no axis %d", axis));
        mapping.partial[axis] = true;
        mapping.partial_op[axis] = read_op(op);
    }
    return {handle_of(tsr_layout_destroy, tsr_layout_from_dims_mapping, mesh.get(),
                      int(shape.size()), shape.data(), &mapping, read_split(split))};
}

Layout layout_from_json(const std::string &text)
{
    return {handle_of(tsr_layout_destroy, tsr_layout_from_json, text.c_str())};
}

std::string layout_to_json(const Layout &layout)
{
    return text_of(tsr_layout_to_json, layout.get());
}

Mesh layout_mesh(const Layout &layout)
{
    return {{layout, tsr_layout_mesh(layout.get())}};
}

size_t axis_count(const Layout &layout)
{
    return tsr_mesh_axis_count(tsr_layout_mesh(layout.get()));
}

nb::tuple by_dim(const Layout &layout, const int64_t *values)
{
    return tuple_from(tsr_layout_ndim(layout.get()), values);
}

nb::tuple layout_shape(const Layout &layout)
{
    return by_dim(layout, tsr_layout_shape(layout.get()));
}

nb::tuple layout_placements(const Layout &layout)
{
    const tsr_placement *placements = tsr_layout_placements(layout.get());
    return tuple_of(axis_count(layout), [&](size_t i) { return wrap_placement(placements[i]); });
}

nb::tuple layout_dims_mapping(const Layout &layout)
{
    tsr_dims_mapping mapping;
    check(tsr_layout_to_dims_mapping(layout.get(), &mapping));
    return tuple_of(tsr_layout_ndim(layout.get()),
                    [&](size_t d) { return tuple_from(mapping.axis_count[d], mapping.axes[d]); });
}

nb::tuple local_shape(const Layout &layout, int rank)
{
    int64_t shape[TSR_MAX_DIMS];
    check(tsr_layout_local_shape(layout.get(), rank, shape));
    return by_dim(layout, shape);
}

nb::tuple layout_boxes(const Layout &layout, int rank)
{
    size_t count = 0;
    check(tsr_layout_boxes(layout.get(), rank, 0, nullptr, &count));
    std::vector<tsr_box> boxes(count);
    check(tsr_layout_boxes(layout.get(), rank, count, boxes.data(), &count));
    return tuple_of(count, [&](size_t i) {
        return make_record("Box", by_dim(layout, boxes[i].offset), by_dim(layout, boxes[i].shape));
    });
}

nb::tuple layout_ranges(const Layout &layout, int rank, int dim)
{
    size_t count = 0;
    check(tsr_layout_ranges(layout.get(), rank, dim, 0, nullptr, &count));
    std::vector<tsr_range> ranges(count);
    check(tsr_layout_ranges(layout.get(), rank, dim, count, ranges.data(), &count));
    return tuple_of(count,
                    [&](size_t i) { return nb::make_tuple(ranges[i].begin, ranges[i].end); });
}

/* An expression that makes the layout, without the arguments that have their defaults. */
nb::str layout_repr(const Layout &layout)
{
    nb::list placements;
    for (nb::handle placement : layout_placements(layout))
        placements.append(placement.attr("to_text")());
    nb::object text = nb::str("Layout({!r}, {}, {!r}")
                          .format(layout_mesh(layout), layout_shape(layout), placements);
    const int *order = tsr_layout_order(layout.get());
    if (!std::is_sorted(order, order + axis_count(layout)))
        text = nb::str("{}, order={}").format(text, tuple_from(axis_count(layout), order));
    if (tsr_split split = tsr_layout_split(layout.get()); split != TSR_SPLIT_CHUNK)
        text = nb::str("{}, split={!r}").format(text, tsr_split_name(split));
    return nb::str("{})").format(text);
}

} // namespace

tsr_layout_opts read_layout_options(const Mesh &mesh, const std::optional<std::vector<int>> &order,
                                    const std::string &split)
{
    if (order && int(order->size()) != tsr_mesh_axis_count(mesh.get()))
        check(tsr_fail(TSR_ERR_INVALID, "the order has %zu axes, and the mesh %d", order->size(),
                       tsr_mesh_axis_count(mesh.get())));
    tsr_layout_opts opts = TSR_LAYOUT_OPTS_INIT;
    opts.order = order ? order->data() : nullptr;
    opts.split = read_split(split);
    return opts;
}

void bind_layouts(nb::module_ &module)
{
    auto equal = [](const Layout &a, const Layout &b) {
        return tsr_layout_equal(a.get(), b.get());
    };
    auto order = [](const Layout &l) {
        return tuple_from(axis_count(l), tsr_layout_order(l.get()));
    };
    auto split = [](const Layout &l) { return tsr_split_name(tsr_layout_split(l.get())); };
    nb::class_<Layout>(module, "Layout", "A global shape, a mesh and a placement for each axis.")
        .def("__init__", init_layout, "mesh"_a, "shape"_a, "placements"_a = nb::tuple(),
             nb::kw_only(), "order"_a = nb::none(), "split"_a = "chunk")
        .def_static("from_partition_spec", from_partition_spec, "mesh"_a, "shape"_a, "spec"_a,
                    nb::kw_only(), "split"_a = "chunk",
                    "From JAX's form: for each dimension, None, an axis name or a tuple of them.")
        .def_static("from_dims_mapping", from_dims_mapping, "mesh"_a, "shape"_a, "dims_mapping"_a,
                    nb::kw_only(), "partial"_a = nb::none(), "split"_a = "chunk",
                    "From Paddle's form: for each dimension, -1, an axis or a list of them.")
        .def_static("from_json", layout_from_json, "text"_a)
        .def("to_json", layout_to_json)
        .def_prop_ro("mesh", layout_mesh)
        .def_prop_ro("shape", layout_shape)
        .def_prop_ro("placements", layout_placements)
        .def_prop_ro("order", order, "The mesh axes, in the order in which they split.")
        .def_prop_ro("split", split)
        .def_prop_ro("num_shard", [](const Layout &l) { return tsr_layout_num_shard(l.get()); })
        .def_prop_ro("dims_mapping", layout_dims_mapping,
                     "For each dimension, the axes that split it, outermost first.")
        .def("local_shape", local_shape, "rank"_a)
        .def("boxes", layout_boxes, "rank"_a, "The blocks that a rank holds, in row-major order.")
        .def("ranges", layout_ranges, "rank"_a, "dim"_a,
             "The (begin, end) pairs that a rank holds in one dimension, in local order.")
        .def("__eq__", equal, nb::is_operator())
        .def("__hash__", [](const Layout &l) { return tsr_layout_hash(l.get()); })
        .def("__str__", [](const Layout &l) { return text_of(tsr_layout_to_text, l.get()); })
        .def("__repr__", layout_repr)
        .def("__getstate__", layout_to_json)
        .def("__setstate__", [](Layout *self, const std::string &text) {
            new (self) Layout(layout_from_json(text));
        });
}

#include <algorithm>
#include <strings.h>

#include <nanobind/stl/map.h>

#include "placement.hpp"

namespace
{

using Text = std::optional<std::string>;
using Solution = std::shared_ptr<const tsr_solution>;

struct Graph {
    std::unique_ptr<tsr_graph, void (*)(tsr_graph *)> handle;
    int axis_count;
    int searches = 0; /* Those that read it without the GIL. The GIL guards the count. */

    tsr_graph *for_change()
    {
        if (searches)
            check(tsr_fail(TSR_ERR_INVALID, "a graph cannot change while it is searched"));
        return handle.get();
    }
};

/* C would take a null character for the end. */
const char *c_text(const std::string &text)
{
    if (text.find('\0') != std::string::npos)
        check(
            tsr_fail(TSR_ERR_INVALID, "\"%.100s\" is followed by a null character", text.c_str()));
    return text.c_str();
}

const char *c_text(const Text &text)
{
    return text ? c_text(*text) : nullptr;
}

tsr_combine read_combine(const std::string &text)
{
    const char *names[] = {"product", "sum", "quotient", "other"}; /* In tsr_combine's order. */
    for (size_t i = 0; i < std::size(names); i++)
        if (strcasecmp(c_text(text), names[i]) == 0)
            return tsr_combine(i);
    raise_error(make_error(tsr_fail(TSR_ERR_INVALID,
                                    "combine is \"%.100s\", not product, sum, quotient or other",
                                    text.c_str())));
}

void init_graph(Graph *self, const Mesh &mesh, bool backward,
                const std::optional<std::vector<int>> &order, const std::string &split)
{
    tsr_layout_opts layout = read_layout_options(mesh, order, split);
    tsr_graph_opts opts = TSR_GRAPH_OPTS_INIT;
    opts.layout = &layout;
    opts.backward = backward;
    tsr_graph *graph = nullptr;
    check(tsr_graph_create(mesh.get(), &opts, &graph));
    new (self) Graph{{graph, tsr_graph_destroy}, tsr_mesh_axis_count(mesh.get())};
}

void add_input(Graph &graph, const std::string &name, nb::handle given, nb::handle dtype,
               bool frozen)
{
    tsr_graph_input input = TSR_GRAPH_INPUT_INIT;
    std::vector<int64_t> shape;
    if (nb::isinstance<Layout>(given))
        input.layout = nb::cast<const Layout &>(given).get();
    else if (!nb::try_cast(given, shape))
        nb::raise_type_error("%s is neither a shape nor a Layout", nb::repr(given).c_str());
    input.name = c_text(name);
    input.shape = shape.data();
    input.ndim = int32_t(shape.size());
    input.dtype = read_dtype(dtype);
    input.frozen = frozen;
    check(tsr_graph_add_input(graph.for_change(), &input));
}

void add_operator(Graph &graph, const std::string &output, const std::string &equation,
                  const std::vector<std::string> &inputs,
                  const std::optional<std::map<std::string, int64_t>> &sizes, const Text &whole,
                  const Text &index, const std::string &combine, const std::string &reduction,
                  nb::handle dtype, const Text &cuts, double flops, bool frozen)
{
    tsr_graph_operator op = TSR_GRAPH_OPERATOR_INIT;
    op.output = c_text(output);
    if (inputs.size() > TSR_MAX_INPUTS)
        check(tsr_fail(TSR_ERR_INVALID, "operator \"%.100s\": it has %zu inputs; the limit is %d",
                       op.output, inputs.size(), TSR_MAX_INPUTS));
    for (size_t i = 0; i < inputs.size(); i++)
        op.inputs[i] = c_text(inputs[i]);
    std::vector<tsr_label_size> lengths;
    for (const auto &[label, size] : sizes.value_or(std::map<std::string, int64_t>())) {
        if (label.size() != 1)
            check(tsr_fail(TSR_ERR_INVALID,
                           "operator \"%.100s\": sizes has \"%.20s\", which is not one label",
                           op.output, label.c_str()));
        lengths.push_back({label[0], size});
    }
    op.equation = c_text(equation);
    op.sizes = lengths.data();
    op.size_count = lengths.size();
    op.whole = c_text(whole);
    op.index = c_text(index);
    op.cuts = c_text(cuts);
    op.flops = flops;
    op.frozen = frozen;
    op.dtype = dtype.is_none() ? TSR_DTYPE_NONE : read_dtype(dtype);
    op.combine = read_combine(combine);
    op.reduction = read_op(reduction);
    check(tsr_graph_add_operator(graph.for_change(), &op));
}

void want(Graph &graph, const std::string &name, const Layout &layout)
{
    check(tsr_graph_want(graph.for_change(), c_text(name), layout.get()));
}

nb::tuple tensor_shape(const Graph &graph, const std::string &name)
{
    int ndim = 0;
    int64_t shape[TSR_MAX_DIMS];
    check(tsr_graph_shape(graph.handle.get(), c_text(name), &ndim, shape));
    return tuple_from(ndim, shape);
}

/* Turns a solution into records. Their layouts and plans keep it alive. */
class SolutionReader
{
  public:
    SolutionReader(Solution solution, int axis_count)
        : solution_(std::move(solution)), axis_count_(axis_count)
    {
        for (size_t i = 0; i < solution_->value_count; i++) {
            const tsr_value *v = solution_->values[i];
            values_.push_back(make_record("Value", "index"_a = v->index, "name"_a = v->name,
                                          "layout"_a = Layout{{solution_, v->layout}},
                                          "dtype"_a = tsr_dtype_name(v->dtype),
                                          "is_gradient"_a = v->is_gradient));
        }
    }

    nb::object read()
    {
        const tsr_solution &s = *solution_;
        nb::dict tensors;
        for (size_t i = 0; i < s.tensor_count; i++)
            tensors[s.tensors[i]->value->name] = tensor(*s.tensors[i]);
        auto instructions = [&](size_t begin, size_t end) {
            return tuple_of(end - begin,
                            [&](size_t i) { return instruction(*s.instructions[begin + i]); });
        };
        return make_record(
            "Solution", "tensors"_a = tensors, "forward"_a = instructions(0, s.forward_count),
            "backward"_a = instructions(s.forward_count, s.instruction_count),
            "exact"_a = s.is_exact, "max_recv_bytes"_a = s.max_recv_bytes,
            "memory_bytes"_a = s.memory_bytes, "flops"_a = s.flops,
            "compute_seconds"_a = s.compute_seconds, "move_seconds"_a = s.move_seconds);
    }

  private:
    nb::object value(const tsr_value *v) const
    {
        return v ? values_[v->index] : nb::none();
    }

    nb::object tensor(const tsr_placed_tensor &t) const
    {
        return make_record("PlacedTensor", "value"_a = value(t.value), "result"_a = value(t.result),
                           "result_gradient"_a = value(t.result_gradient),
                           "gradient"_a = value(t.gradient), "is_input"_a = t.is_input);
    }

    /* Equal moves share one object, as they share one plan. */
    nb::object plan(const tsr_plan *given)
    {
        nb::object &known = plans_[given];
        if (!known)
            known = given ? nb::cast(Plan{{solution_, given}}) : nb::none();
        return known;
    }

    nb::object instruction(const tsr_instruction &i)
    {
        const char *kinds[] = {"move", "apply", "gradient"}; /* In tsr_instruction_kind's order. */
        std::string cuts(i.cuts, i.kind == TSR_INSTRUCTION_MOVE ? 0 : axis_count_);
        std::replace(cuts.begin(), cuts.end(), '\0', '-');
        return make_record("Instruction", "kind"_a = kinds[i.kind], "name"_a = i.name,
                           "equation"_a = i.equation ? i.equation : "", "cuts"_a = cuts,
                           "operands"_a = tuple_of(i.operand_count,
                                                   [&](size_t n) { return value(i.operands[n]); }),
                           "gradient"_a = value(i.gradient), "input"_a = i.input,
                           "result"_a = value(i.result), "accumulates"_a = i.accumulates,
                           "plan"_a = plan(i.plan), "max_recv_bytes"_a = i.max_recv_bytes,
                           "flops"_a = i.flops, "seconds"_a = i.seconds);
    }

    Solution solution_;
    int axis_count_;
    std::vector<nb::object> values_;
    std::map<const tsr_plan *, nb::object> plans_;
};

nb::object search(Graph &graph, uint64_t memory_limit, double flop_rate, double memory_rate,
                  double link_rate, double node_rate, double latency, const std::vector<int> &nodes,
                  int32_t ranks_per_node)
{
    tsr_plan_opts plan = TSR_PLAN_OPTS_INIT;
    plan.nodes = nodes.empty() ? nullptr : nodes.data();
    plan.nodes_length = int32_t(nodes.size());
    plan.ranks_per_node = ranks_per_node;
    tsr_einsum_opts opts = TSR_EINSUM_OPTS_INIT;
    opts.plan = &plan;
    opts.memory_limit = memory_limit;
    opts.flop_rate = flop_rate;
    opts.memory_rate = memory_rate;
    opts.link_rate = link_rate;
    opts.node_rate = node_rate;
    opts.latency = latency;
    auto run = [&](tsr_solution **out) {
        tsr_status status;
        graph.searches++;
        {
            WithoutGil unlocked;
            status = tsr_graph_search(graph.handle.get(), &opts, out);
        }
        graph.searches--;
        return status;
    };
    return SolutionReader(handle_of(tsr_solution_destroy, run), graph.axis_count).read();
}

} // namespace

void bind_graphs(nb::module_ &module)
{
    nb::class_<Graph>(module, "Graph", "Named tensors and the operators between them.")
        .def("__init__", init_graph, "mesh"_a, nb::kw_only(), "backward"_a = false,
             "order"_a = nb::none(), "split"_a = "chunk")
        .def("add_input", add_input, "name"_a, "shape_or_layout"_a, "dtype"_a = "f32",
             nb::kw_only(), "frozen"_a = false,
             "With only a shape it is free: the search places it, at no cost.")
        .def("add_operator", add_operator, "output"_a, "equation"_a, "inputs"_a, nb::kw_only(),
             "sizes"_a = nb::none(), "whole"_a = nb::none(), "index"_a = nb::none(),
             "combine"_a = "product", "reduction"_a = "sum", "dtype"_a = nb::none(),
             "cuts"_a = nb::none(), "flops"_a = 0, "frozen"_a = false,
             "Its inputs must have been added.")
        .def("want", want, "name"_a, "layout"_a, "Makes a tensor a result that ends in the layout.")
        .def("shape", tensor_shape, "name"_a)
        .def("search", search, nb::kw_only(), "memory_limit"_a = 0, "flop_rate"_a = 0,
             "memory_rate"_a = 0, "link_rate"_a = 0, "node_rate"_a = 0, "latency"_a = 0,
             "nodes"_a = nb::tuple(), "ranks_per_node"_a = 0,
             "The layouts of least estimated time that fit the limit. Zero selects a default.");
}

// Turns an imported graph into the canonical form that back ends take.
#pragma once

#include <vector>

#include "graph/graph.h"

namespace kiln {

// Does everything that needs no input size, which is all the work on weights. Run once per model.
Graph simplify(const Graph& graph);

// Fixes the inputs' shapes, folds the shape arithmetic away and simplifies again. Constants that it leaves alone
// share their elements with `graph`'s. Throws Error, naming the node, for shapes that the model cannot take.
//
// Unless a shape depends on data, the result is static and canonical:
// - it has no dead node, no ShapeOf, and no node that only reads constants, bar one too big to fold (see fold.cpp);
// - the shapes, bounds, amounts and sizes that primitives take as operands are constants;
// - a node with no elements in its result is a Constant, and no Concat has an empty part;
// - every Window has explicit padding, and at least two spatial axes;
// - a MatMul by a constant floating-point matrix is a 1x1 Conv;
// - a Transpose stands only where the order of the axes has to change, so images stay channels last throughout.
Graph specialise(const Graph& graph, const std::vector<Shape>& input_shapes);

}  // namespace kiln
